"""Taking numbers and lengths out of a graph that PyTensor has simplified."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
