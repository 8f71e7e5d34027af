"""Frozen inner graphs for PyTensor, and compiles that are paid for once.

Importing this package imports neither PyTensor nor NumPy, and changes nothing in them.
The public names are listed in ``__init__.pyi``, and each is loaded when it is first used.
"""

import lazy_loader

from pytensor_compat.collector import collecting_less

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = collecting_less()(_load)
