"""A name that pickles of format 1 hold. Only they import this module."""

from pytensor_compat.ops.view import InnerGraphView as view_of

__all__ = ["view_of"]
