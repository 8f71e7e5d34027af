"""Wiring the other parts into stock PyTensor, and taking them out again."""
