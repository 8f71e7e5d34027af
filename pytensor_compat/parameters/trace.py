"""Parameters as rewriting sees them, and the record of what it did with them.

A parameter is opaque: no rewrite can read it. What stock would fold becomes a new parameter,
and what a rewrite must know is asked as a fact. The rewritten graph is therefore right for all
values that give the same answers, and is what rewriting would have made of those values too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node, type_of
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.conversion.payloads import data_payload, tags_of, type_in, type_payload
from pytensor_compat.parameters.facts import Facts, Kind
from pytensor_compat.parameters.policy import is_integer
from pytensor_compat.parameters.values import Values, constant_of

#: What our own replacements give as their reason.
REASON = "parameters"


class Parameter(Op):
    """A value that is known only when the graph is used. ``formula`` says how to compute it."""

    def __init__(self, trace: Trace, formula: Node, type_: Type) -> None:
        self.trace, self.formula, self.type = trace, formula, type_
        self.lengths: Sequence[Variable] = ()
        #: The one number that fills an array, if one does.
        self.number: Variable | None = None
        #: Whether this index picks no more entries than an array that it indexes has.
        self.picks_few = False
        self.variable = self.make_node().outputs[0]

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, [], [self.type()])

    def perform(self, *arguments: object) -> None:
        raise NotImplementedError("a parameter has no value while a graph is rewritten")

    def do_constant_folding(self, fgraph: object, node: Apply) -> bool:
        return False

    def infer_shape(self, *arguments: object) -> list[tuple[Variable, ...]]:
        return [tuple(self.lengths)]

    def __str__(self) -> str:
        return "Parameter"


def parameter_of(variable: object) -> Parameter | None:
    op = getattr(getattr(variable, "owner", None), "op", None)
    return op if type(op) is Parameter else None


def is_single(variable: Variable) -> bool:
    return all(getattr(variable.type, "broadcastable", ()))


class Guard(NamedTuple):
    """A method of `Facts`, the outputs of the prologue that it was asked of, and its answer."""

    question: str
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    answer: object


class Prologue(NamedTuple):
    """The first ``bound`` outputs of ``graph`` are the inputs of the rewritten graph."""

    graph: FrozenFunctionGraph
    bound: int
    guards: list[Guard]

    def objection(self, facts: Facts) -> str | None:
        """The first answer that differs for these values, or None if none does."""
        outputs = self.graph.outputs
        for position, (question, asked, options, answer) in enumerate(self.guards):
            now = getattr(facts, question)(*[outputs[at] for at in asked], **options)
            if now != answer:
                return f"{position} {now!r}"
        return None

    def constants(self, values: Values, originals: Mapping[Node, Constant]) -> list[Constant]:
        return [
            originals[node]
            if node in originals
            else constant_of(type_in(type_of(node)), values.of(node))
            for node in self.graph.outputs[: self.bound]
        ]


class Trace:
    """One rewriting of one graph, whose frozen ``inputs`` include the first parameters."""

    def __init__(self, inputs: Sequence[FrozenInput], facts: Facts) -> None:
        self.inputs, self.facts = inputs, facts
        #: The length of an axis of one of the graph's own inputs.
        self.axes: dict[tuple[Variable, int], Variable] = {}
        #: The formulas of the parameters that have become inputs.
        self.bound: list[Node] = []
        #: What stock does not have as a constant until it has first folded.
        self.not_yet_folded: set[Node] = set()
        self.groups: dict[object, int] = {}
        self.error: Exception | None = None
        self._answers: dict[tuple[str, tuple[Node, ...], tuple[Any, ...]], Any] = {}
        self._variables: dict[Node, Variable] = {}
        self._lengths: dict[int, Variable] = {}
        self._arrays: dict[int, Variable] = {}

    def ask(self, question: str, *formulas: Node, **options: object) -> Any:
        key = question, formulas, tuple(options.items())
        if key not in self._answers:
            try:
                self._answers[key] = getattr(self.facts, question)(*formulas, **options)
            except Exception as error:
                self.error = error  # PyTensor swallows what a rewrite raises.
                raise
        return self._answers[key]

    def prologue(self) -> Prologue:
        asked = [formula for _, formulas, _ in self._answers for formula in formulas]
        outputs = [*self.bound, *dict.fromkeys(asked)]
        place = {formula: position for position, formula in enumerate(outputs)}
        guards = [
            Guard(question, tuple([place[f] for f in formulas]), dict(options), answer)
            for (question, formulas, options), answer in self._answers.items()
        ]
        return Prologue(FrozenFunctionGraph(self.inputs, outputs), len(self.bound), guards)

    def length(self, formula: Node) -> Variable:
        """The one variable for all lengths that equal this one."""
        name = self.ask("length", formula)
        if name >= 0:
            return pt.constant(name, dtype="int64")
        new = Parameter(self, formula, pt.lscalar).variable
        return self._variables.setdefault(formula, self._lengths.setdefault(name, new))

    @staticmethod
    def formulas(node: Apply, known: Mapping[Variable, Node]) -> Sequence[Node]:
        """The formulas of a node's outputs. Each input is known, or a constant."""
        if type(node.op) is Parameter:
            return [node.op.formula]
        operands = [
            FrozenConstant(data_payload(v.data), type_payload(v.type))
            if isinstance(v, Constant)
            else known[v]
            for v in node.inputs
        ]
        types = [type_payload(output.type) for output in node.outputs]
        return FrozenApply(describe(node.op).payload, operands, types).outputs

    def fold(self, variable: Variable) -> Variable:
        """The parameter or constant for an expression in parameters and constants."""
        known: dict[Variable, Node] = {}
        for node in node_order([variable], {}):
            known.update(zip(node.outputs, self.formulas(node, known), strict=True))
        return self.variable(known[variable]) if known else variable

    def variable(self, formula: Node) -> Variable:
        """What rewriting is to see of a value."""
        if formula not in self._variables:
            self._variables[formula] = variable = self._settle(formula, self.ask("kind", formula))
            tags_of(variable).update(dict.fromkeys(type_of(formula).value.thing.hints, True))
        return self._variables[formula]

    def _settle(self, formula: Node, kind: Kind) -> Variable:
        type_ = like = type_in(type_of(formula))
        if isinstance(type_, TensorType):
            pairs = zip(type_.shape, kind.shape, strict=True)
            type_ = type_.clone(shape=tuple([own if n < 0 else n for own, n in pairs]))
        shape: tuple[Any, ...] = getattr(type_, "shape", ())
        if None not in shape and (kind.number is not None or 0 in shape):
            number = np.frombuffer(kind.number or bytes(16), type_.dtype)[0]
            return constant_of(type_, np.full(shape, number))
        parameter = Parameter(self, formula, type_)
        own = parameter.variable
        if len(shape) == 1 and (like.shape[0] or 0) > 1 and is_integer(type_.dtype):
            if self.facts.hides_lengths:  # Only a shape has kept its length.
                return pt.stack([self.fold(pt.as_tensor(own)[at]) for at in range(shape[0])])
        if kind.twin is not None and self._arrays.setdefault(kind.twin, own) is not own:
            return self._arrays[kind.twin]
        for axis, name in enumerate(kind.shape):
            if name < 0 and name not in self._lengths:
                (length,) = self.formulas(Shape_i(axis).make_node(own), {own: formula})
                self._lengths[name] = Parameter(self, length, pt.lscalar).variable
        parameter.lengths = [
            self._lengths[n] if n < 0 else pt.constant(n, dtype="int64") for n in kind.shape
        ]
        if kind.uniform and not is_single(own):
            parameter.number = self.fold(pt.as_tensor(own)[(0,) * len(shape)])
        return own
