"""Subclasses with the stock constructors, which are safe without the shim."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytensor.compile import builders
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.scan import op as scan_op
from pytensor.tensor import blockwise, optimize

from pytensor_compat.conversion.describing import describe, holds_graph, stock_class
from pytensor_compat.conversion.freezing import body_between, node_order
from pytensor_compat.conversion.thawing import revive
from pytensor_compat.import_hooks import when_imported
from pytensor_compat.ops import batching, holding, private_clones
from pytensor_compat.ops.deep_graphs import with_room_to_recurse
from pytensor_compat.patching import R, set_attribute, set_handler
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.backends import DISPATCHERS


def _frozen(op: Op) -> Op:
    """An equal op whose graphs, if it has any, are frozen."""
    if holding.holds_frozen(type(op)) or not holds_graph(op):
        return op
    return revive(describe(op).recipe)


def _frozen_gradient(stock: type[Op]) -> Callable[..., list[Variable]]:
    def pullback(
        self: Op, inputs: list[Variable], outputs: list[Variable], output_grads: list[Variable]
    ) -> list[Variable]:
        grads = getattr(super(stock, self), lines.PULLBACK)(inputs, outputs, output_grads)
        if not holding.holds_frozen(builders.OpFromGraph):
            # PyTensor builds the gradient from its own classes. These nodes are new.
            for node in node_order(grads, dict.fromkeys([*inputs, *outputs, *output_grads])):
                node.op = _frozen(node.op)
        return grads

    return pullback


def _drop_in(cls: Any) -> Any:
    (stock,) = cls.__bases__
    cls._stands_for = stock
    for name, replacement, _ in holding.attributes(stock):
        set_attribute(cls, name, replacement)

    def __init_subclass__(subclass: Any, **keywords: object) -> None:
        super(cls, subclass).__init_subclass__(**keywords)
        # For a class with __props__, PyTensor has generated a pair that ignores the body.
        subclass.__eq__, subclass.__hash__ = holding.equal, holding.hash_of

    cls.__init_subclass__ = classmethod(__init_subclass__)
    setattr(cls, lines.PULLBACK, _frozen_gradient(cls))
    return cls


@functools.cache
def guard_backends() -> None:
    """Teach the backends our classes, once the first such op exists."""

    def register(names: tuple[str, ...], package: ModuleType) -> None:
        for name in names:
            for cls in (OpFromGraph, Scan):
                set_handler(getattr(package.basic, name), cls, private_clones.on_private_clone)

    for package, names in DISPATCHERS.items() if lines.REWRITES_WHILE_LINKING else ():
        when_imported(package, functools.partial(register, names))


def _new(cls: type[R], *arguments: object, **keywords: object) -> R:
    guard_backends()
    return object.__new__(cls)


def _refreeze(op: Op, inputs: list[Variable], outputs: list[Variable]) -> None:
    """Freeze the constructor's own arguments: upstream's copy may have lost a zero's sign."""
    holding.hold(op, body_between([*inputs, *vars(op).get("shared_inputs", ())], outputs))


@_drop_in
class OpFromGraph(builders.OpFromGraph):
    """PyTensor's ``OpFromGraph``, with an inner graph that nothing can change.

    Two of them are equal exactly when their graphs, with their sharing, and their gradients are.
    """

    __new__ = _new

    def __init__(self, inputs: list[Variable], outputs: list[Variable], **options: Any) -> None:
        with_room_to_recurse(super().__init__)(inputs, outputs, **options)
        if options.get("fgraph") is None:
            _refreeze(self, inputs, outputs)

    @property
    def derivative_op_type(self) -> type:
        return OpFromGraph


@_drop_in
class Scan(scan_op.Scan):
    """PyTensor's ``Scan``, with an inner graph that nothing can change."""

    __new__ = _new

    def __init__(
        self, inputs: list[Variable], outputs: list[Variable], *rest: Any, **options: Any
    ) -> None:
        with_room_to_recurse(super().__init__)(inputs, outputs, *rest, **options)
        _refreeze(self, inputs, outputs)


@_drop_in
class ScipyWrapperOp(optimize.ScipyWrapperOp):
    """Base of the ``minimize`` and ``root`` ops inside a frozen graph."""


def _prop_values(op: object) -> tuple[object, ...]:
    return tuple(getattr(op, name) for name in blockwise.Blockwise.__props__)


class Blockwise(blockwise.Blockwise):
    """PyTensor's ``Blockwise``, with a frozen core op and sound core shapes.

    It equals the stock op with the same arguments, so that pattern rewrites match it.
    """

    _stands_for = blockwise.Blockwise

    def __init__(self, core_op: Op, *arguments: Any, **options: Any) -> None:
        super().__init__(_frozen(core_op), *arguments, **options)

    def __eq__(self, other: object) -> bool:
        return stock_class(type(self)) is stock_class(type(other)) and (
            _prop_values(self) == _prop_values(other)
        )

    def __hash__(self) -> int:
        return hash((stock_class(type(self)), _prop_values(self)))


for _name, _replacement, _ in batching.ATTRIBUTES:
    set_attribute(Blockwise, _name, _replacement)
setattr(Blockwise, lines.PULLBACK, _frozen_gradient(Blockwise))
