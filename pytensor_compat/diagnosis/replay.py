"""The shapes and values in a graph, worked out in Python as far as they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.printing import Print
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from frozen_graph.traversal import postorder
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.upstream import lines

Lengths = tuple[int, ...]
#: The value of a draw, of a user's op, of an op that fails, and of all that depends on one.
UNKNOWN: Any = object()


def copied(
    outputs: Sequence[Variable],
    replaced: Mapping[Variable, Variable],
    operands: Callable[[Apply], Sequence[Variable]] = lambda node: node.inputs,
) -> list[Variable]:
    """A graph with new nodes. No op is asked whether its new operands suit it."""
    new = dict(replaced)
    for node in postorder(_owners(outputs), lambda node: _owners(operands(node))):
        results = [old.type(name=old.name) for old in node.outputs]
        Apply(node.op, [new.get(given, given) for given in operands(node)], results)
        new.update(zip(node.outputs, results, strict=True))
    return [new.get(output, output) for output in outputs]


def _owners(variables: Sequence[Variable]) -> list[Apply]:
    return [variable.owner for variable in variables if variable.owner]


def _has_no_effect(node: Apply) -> bool:
    """Whether nobody could tell that a node has run once more."""
    core = getattr(node.op, "core_op", node.op)
    if isinstance(core, (Print, *lines.HOLDERS)):
        return False
    if any(isinstance(given.type, RandomType) for given in node.inputs):
        return False
    code = [type(node.op), *describe(node.op).payload.value.foreign]
    return all(package_of(part) in ("pytensor", "numpy", "builtins") for part in code)


class Replay:
    """Shapes come from each op's ``infer_shape``, so that no large array has to be computed.

    Attributes
    ----------
    stands_for
        For each output of an `OpFromGraph`, the same value in a copy of its graph.
    rows_of
        For each input of a Scan's step that changes, the array of which it is a row.
    """

    def __init__(self, given: Mapping[Variable, Any]) -> None:
        self.values: dict[Variable, Any] = dict(given)
        self.shapes: dict[Variable, Lengths | None] = {}
        self.stands_for: dict[Variable, Variable] = {}
        self.rows_of: dict[Variable, Variable] = {}

    def operands(self, variable: Variable) -> Sequence[Variable]:
        """What a variable is computed from. This looks inside an op that only holds a graph."""
        if (node := variable.owner) and variable not in self.stands_for:
            if lines.only_renames(node.op):
                self.stands_for[variable] = node.inputs[0]
            elif isinstance(node.op, OpFromGraph):
                passed = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
                inner = copied(node.op.inner_outputs, passed)
                self.stands_for.update(zip(node.outputs, inner, strict=True))
        if variable in self.stands_for:
            return [self.stands_for[variable]]
        return node.inputs if node else ()

    def value(self, variable: Variable) -> Any:
        def needed(v: Variable) -> Sequence[Variable]:
            reads_shape = v.owner and isinstance(v.owner.op, Shape | Shape_i)
            return () if v in self.values or reads_shape else self.operands(v)

        for v in postorder([variable], needed):
            if v in self.values:
                continue
            if v in self.stands_for:
                self.values[v] = self.values[self.stands_for[v]]
            elif v.owner is None:
                self.values[v] = v.data if isinstance(v, Constant) else UNKNOWN
            else:
                self.values.update(zip(v.owner.outputs, self._run(v.owner), strict=True))
        return self.values[variable]

    def _run(self, node: Apply) -> list[Any]:
        unknown = [UNKNOWN] * len(node.outputs)
        if isinstance(node.op, Shape | Shape_i):
            if (shape := self.shape(node.inputs[0])) is None:
                return unknown
            return [np.array(shape[node.op.i] if isinstance(node.op, Shape_i) else shape, np.int64)]
        given = [self.values[operand] for operand in node.inputs]
        if any(value is UNKNOWN for value in given) or not _has_no_effect(node):
            return unknown
        for position in (i for own in node.op.destroy_map.values() for i in own):
            given[position] = np.array(given[position])
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        try:
            with np.errstate(all="ignore"):
                node.op.perform(node, given, storage)
        except Exception:
            return unknown
        return [value for (value,) in storage]

    def shape(self, variable: Variable) -> Lengths | None:
        """None if it is not known, or if the variable is no array."""
        for v in postorder([variable], lambda v: () if v in self.shapes else self.operands(v)):
            if v not in self.shapes:
                self.shapes[v] = self._shape(v)
        return self.shapes[variable]

    def _shape(self, variable: Variable) -> Lengths | None:
        if variable in self.stands_for:
            return self.shapes[self.stands_for[variable]]
        static = getattr(variable.type, "shape", None)
        if static is None:
            return None
        if variable.owner is None and (value := self.value(variable)) is not UNKNOWN:
            return np.shape(value)
        if None not in static:
            return static
        return self._inferred(variable.owner, variable) if variable.owner else None

    def _inferred(self, node: Apply, output: Variable) -> Lengths | None:
        shapes = [self.shapes[given] for given in node.inputs]
        if isinstance(node.op, Elemwise):
            known = [shape for shape in shapes if shape is not None]
            axes = zip(*known, strict=True) if len(known) == len(shapes) else None
            return tuple(next((n for n in own if n != 1), 1) for own in axes) if axes else None
        # Older releases make a graph of all that the node depends on, so it gets no ancestors.
        stand_ins = [v.type() if v.owner else v for v in node.inputs]
        self.stands_for |= {
            new: v for new, v in zip(stand_ins, node.inputs, strict=True) if v.owner
        }
        alone = Apply(node.op, stand_ins, [v.type() for v in node.outputs])
        given = [
            tuple(map(pt.constant, np.array(shape, np.int64))) if shape is not None else None
            for shape in shapes
        ]
        self.shapes |= dict.fromkeys(alone.outputs)  # An op may answer with its result's own shape.
        try:
            said = lines.infer_shape(alone, given)[node.outputs.index(output)]
            lengths = [self.value(pt.as_tensor(length)) for length in said]
        except Exception:  # The op does not say, or needs a shape that is not known.
            lengths = [UNKNOWN]
        if all(length is not UNKNOWN for length in lengths):
            return tuple(map(int, lengths))
        return None if (value := self.value(output)) is UNKNOWN else np.shape(value)
