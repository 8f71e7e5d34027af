"""Copy-on-write editing of ordinary PyTensor graphs."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.
