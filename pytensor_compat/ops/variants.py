"""Frozen instances of any class that holds a graph, with or without the shim."""

from __future__ import annotations

from collections.abc import Mapping
from types import new_class

from pytensor.graph.op import Op

from pytensor_compat.conversion import dispatch
from pytensor_compat.conversion.describing import stock_class
from pytensor_compat.conversion.model import Body
from pytensor_compat.conversion.op_state import restore_attributes
from pytensor_compat.ops import dropins, holding
from pytensor_compat.ops.live import live

_DROP_INS = (dropins.OpFromGraph, dropins.Scan, dropins.ScipyWrapperOp)


def _reduce(self: Op, protocol: object) -> tuple[object, ...]:
    return blank_variant, (stock_class(type(self)),), self.__getstate__()


def _variant(cls: type[Op]) -> type[Op]:
    """The subclass of ``cls`` that is also a drop-in: a frozen AllocDiag, say."""
    drop_in = next(base for base in _DROP_INS if issubclass(cls, stock_class(base)))
    if cls is stock_class(drop_in):
        return drop_in
    if (known := live.variants.get(cls)) is None:
        namespace = {"_stands_for": cls, "__reduce_ex__": _reduce, "__module__": __name__}
        known = live.variants[cls] = new_class(
            cls.__name__, (cls, drop_in), {}, lambda body: body.update(namespace)
        )
    return known


def blank_variant(cls: type[Op]) -> Op:
    """Named in pickles."""
    dropins.guard_backends()
    return object.__new__(_variant(cls))


@dispatch.holder.register
def holder(body: Body, cls: type[Op], state: Mapping[str, object]) -> Op:
    """An op of class ``cls``, or of its frozen variant if ``cls`` would not hold it frozen."""
    op = object.__new__(cls) if holding.holds_frozen(cls) else blank_variant(cls)
    if isinstance(op, _DROP_INS):
        dropins.guard_backends()
    restore_attributes(op, state)
    holding.hold(op, body)
    return op
