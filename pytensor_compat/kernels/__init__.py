"""Numba kernels that depend on a graph's structure and not on its data."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
