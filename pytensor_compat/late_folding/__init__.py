"""Keeping ``eye``, ``arange`` and ``alloc`` symbolic until rewrites have used them."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
