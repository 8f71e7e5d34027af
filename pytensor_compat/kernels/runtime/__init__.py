"""What machine code needs at a call: memory, arguments, constants and results."""
