"""What depends on the data alone, prepared once and not at every call."""
