"""The rewrites that the shim adds to a compile."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
