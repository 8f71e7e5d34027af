"""Freezing and thawing: between PyTensor's variables and frozen graphs."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.

import pytensor_compat.conversion.describing  # noqa: F401  # Registers with dispatch.py.
