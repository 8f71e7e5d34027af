"""The read-only PyTensor graph that stands for a body in ``op.fgraph``."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, NoReturn

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph, Output
from pytensor.graph.traversal import toposort

from pytensor_compat.conversion.model import Body
from pytensor_compat.conversion.payloads import tags_of
from pytensor_compat.conversion.thawing import instantiate, mutable_graph, new_inputs
from pytensor_compat.ops.live import live
from pytensor_compat.ops.readonly import (
    ReadOnlyDict,
    ReadOnlyList,
    ReadOnlySet,
    ReadOnlyTuple,
    refusal,
    refuse,
    seal,
)
from pytensor_compat.upstream import lines
from pytensor_compat.upstream.attributes import InnerGraphBase

_MUTATORS = """add_client add_input add_output attach_feature change_node_input checkpoint
import_node import_var remove_client remove_feature remove_input remove_node remove_output replace
replace_all replace_all_validate replace_all_validate_remove replace_validate revert setup_var"""

_Sequence = ReadOnlyTuple if lines.FREEZES_INNER_GRAPHS else ReadOnlyList


class _Parts(NamedTuple):
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    nodes: tuple[Apply, ...]
    output_nodes: tuple[Apply, ...]


class InnerGraphView(InnerGraphBase):
    """What PyTensor expects an op's graph to be on this line, with every edit refused.

    Its nodes are private to one body, and are built when they are first read. Pickles name it.
    """

    def __init__(self, body: Body, nominal: bool = True) -> None:
        self.__dict__.update(_body=body, _nominal=nominal)

    @cached_property
    def _parts(self) -> _Parts:
        inputs = new_inputs(self._body.graph, self._nominal)
        outputs, nodes = instantiate(self._body.graph, inputs, self._body.labels)
        if not self._body.graph.scheduled:
            nodes = list(toposort(outputs))  # PyTensor's order, which its rewrites of Scan follow.
        output_nodes = [Output(i).make_node(output) for i, output in enumerate(outputs)]
        for given in () if self._nominal else inputs:
            seal(given)
        for node in (*nodes, *output_nodes):
            node.inputs, node.outputs = ReadOnlyList(node.inputs), ReadOnlyList(node.outputs)
            for thing in (
                node,
                *node.outputs,
                *(v for v in node.inputs if isinstance(v, Constant)),
            ):
                seal(thing)
        parts = _Parts(_Sequence(inputs), _Sequence(outputs), tuple(nodes), tuple(output_nodes))
        return self.__dict__.setdefault("_parts", parts)

    inputs = property(lambda self: self._parts.inputs)
    outputs = property(lambda self: self._parts.outputs)
    nodes = property(lambda self: self._parts.nodes)
    output_nodes = property(lambda self: self._parts.output_nodes)

    @cached_property
    def apply_nodes(self) -> set[Apply]:
        return ReadOnlySet(self.nodes)

    @cached_property
    def clients(self) -> dict[Variable, list[tuple[Apply, int]]]:
        clients: dict[Variable, list[tuple[Apply, int]]] = {given: [] for given in self.inputs}
        for node in (*self.nodes, *self.output_nodes):
            for position, variable in enumerate(node.inputs):
                clients.setdefault(variable, []).append((node, position))
            clients.update((output, []) for output in node.outputs)
        return ReadOnlyDict({variable: ReadOnlyList(uses) for variable, uses in clients.items()})

    @cached_property
    def variables(self) -> set[Variable]:
        return ReadOnlySet(v for v, uses in self.clients.items() if uses or v.owner is not None)

    def toposort(self) -> Sequence[Apply]:
        return self.nodes if lines.FREEZES_INNER_GRAPHS else list(self.nodes)

    def bind(
        self, replace: Sequence[Variable] | dict[Variable, Variable], **options: object
    ) -> object:
        """Upstream's ``bind``, which also keeps the names and stack traces."""
        if not lines.FREEZES_INNER_GRAPHS:
            values = [replace[i] for i in self.inputs] if isinstance(replace, dict) else replace
            return instantiate(self._body.graph, values, self._body.labels).outputs
        outputs, memo = super().bind(replace, return_memo=True)
        for node in self.nodes:
            for old, new in zip(node.outputs, memo[node].outputs, strict=True):
                new.name = old.name
                tags_of(new).update(tags_of(old))
        return (outputs, memo) if options.get("return_memo") else outputs

    def unfreeze(self, **options: object) -> FunctionGraph:
        stock = lines.FREEZES_INNER_GRAPHS
        return super().unfreeze(**options) if stock else mutable_graph(self._body)

    def freeze(self) -> InnerGraphView:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InnerGraphView) and other._body.graph is self._body.graph

    def __hash__(self) -> int:
        return hash(self._body.graph.digest)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        refuse(f"change {name!r} of an inner graph")

    __delattr__ = __setattr__

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return InnerGraphView, (self._body, self._nominal)


for _method in _MUTATORS.split():
    setattr(InnerGraphView, _method, refusal(_method, "an inner graph"))


def view_of(body: Body, nominal: bool = True) -> FunctionGraph:
    """The one view of a body."""
    if nominal not in body.views:
        body.views.setdefault(nominal, InnerGraphView(body, nominal))
        live.viewed.add(body)
    return body.views[nominal]
