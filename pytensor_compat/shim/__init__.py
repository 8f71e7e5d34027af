"""Wiring the other parts into stock PyTensor, and taking them out again."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
