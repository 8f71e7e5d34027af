"""What users call on ordinary PyTensor graphs: freezing, thawing and copy-on-write editing."""

import pytensor  # noqa: F401  # First, as this may install the shim: see startup.py.

import pytensor_compat.ops  # noqa: F401  # Thawing makes its ops.
