"""One module for each fault of PyTensor that the shim mends."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
