"""Taking numbers and lengths out of a graph, and putting them back."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
