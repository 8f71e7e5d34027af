"""Ops that hold a frozen graph."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.

import pytensor_compat.ops.variants  # noqa: F401  # Registers with conversion/dispatch.py.
