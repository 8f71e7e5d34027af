"""Ops that hold a frozen graph."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
