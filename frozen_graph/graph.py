"""The frozen graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from frozen_graph import display
from frozen_graph.interning import Interned, allocate, assign, find_interned, interned, publish
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput, Node
from frozen_graph.payload import Payload
from frozen_graph.traversal import Rebuild, ancestry, copy_paths, postorder, same_op


@interned
class FrozenFunctionGraph(Interned):
    """An immutable graph. Equal structure gives the same object, so compare with ``is``.

    Make one from PyTensor variables with ``pytensor_compat.freeze``.

    Attributes
    ----------
    digest : str
        The graph's name: 64 hex digits, the same in every process if it is `portable`.
    inputs, outputs : tuple of Node
    nodes : tuple of FrozenApply
        In topological order.
    scheduled : bool
        Whether the order of `nodes` is part of the graph, as it is when ops overwrite their
        inputs. Duplicate nodes then stay apart. Otherwise the order is canonical.
    """

    digest: str
    inputs: tuple[FrozenInput, ...]
    outputs: tuple[Node, ...]
    nodes: tuple[FrozenApply, ...]
    scheduled: bool

    def __new__(
        cls,
        inputs: Iterable[FrozenInput],
        outputs: Iterable[Node],
        schedule: Iterable[FrozenApply] | None = None,
    ) -> FrozenFunctionGraph:
        inputs, outputs = tuple(inputs), tuple(outputs)
        for position, given in enumerate(inputs):
            if not isinstance(given, FrozenInput) or given.index != position:
                raise TypeError(
                    f"input {position} must be a FrozenInput of that index, not {given!r}. "
                    "To freeze PyTensor variables, use pytensor_compat.freeze(inputs, outputs)."
                )
        for output in outputs:
            if not isinstance(output, Node):
                raise TypeError(f"an output must be a frozen node, not {output!r}")
        needed = ancestry(outputs)
        declared = set(inputs)
        for node in needed:
            if isinstance(node, FrozenInput) and node not in declared:
                raise ValueError(f"the outputs need {node!r}, which is not among the inputs")
        if schedule is not None:
            live = set(needed)
            needed = ancestry([*(node for node in schedule if node in live), *outputs])
        nodes = [node for node in needed if isinstance(node, FrozenApply)]
        return assemble(inputs, outputs, nodes, schedule is not None)

    @property
    def constants(self) -> tuple[FrozenConstant, ...]:
        """The constants, in the order of their first use."""
        used = [*(operand for node in self.nodes for operand in node.inputs), *self.outputs]
        return tuple(dict.fromkeys(n for n in used if isinstance(n, FrozenConstant)))

    @property
    def payloads(self) -> tuple[Payload, ...]:
        """The ops, types and values of this graph, without those of nested graphs."""
        found = [given.type for given in self.inputs]
        for constant in self.constants:
            found += (constant.data, constant.type)
        for node in self.nodes:
            found += (node.op, *node.types)
        return tuple(dict.fromkeys(found))

    @property
    def portable(self) -> bool:
        """Whether other processes know this graph by the same digest."""
        return all(payload.portable for payload in self.payloads)

    def nested(self) -> list[FrozenFunctionGraph]:
        """The graphs inside this one at any depth, innermost first, and then itself."""
        return postorder([self], lambda outer: [g for n in outer.nodes for g in n.op.graphs])

    def replace(
        self,
        replacements: Mapping[Node, Node],
        *,
        inputs: Sequence[FrozenInput] | None = None,
        rebuild: Rebuild = same_op,
    ) -> FrozenFunctionGraph:
        """Return the graph with nodes replaced, all at once.

        Only the nodes that depend on a replaced one are made anew; the rest are shared.

        Parameters
        ----------
        inputs
            The new graph's inputs, if they differ.
        rebuild
            Called with each remaining node and its new inputs; returns the new node.
        """
        roots = [*self.nodes, *self.outputs] if self.scheduled else self.outputs
        new = copy_paths(roots, replacements, rebuild, distinct=self.scheduled)
        schedule: Any = [new[node] for node in self.nodes] if self.scheduled else None
        inputs = self.inputs if inputs is None else inputs
        return FrozenFunctionGraph(inputs, [new[output] for output in self.outputs], schedule)

    def to_graphviz(self, original: FrozenFunctionGraph | None = None) -> Any:
        """Draw the graph, nested ones included, as a ``graphviz.Digraph``.

        Nodes that it shares with ``original`` are grey, and new ones orange.
        """
        return display.picture(self, original)

    def _repr_svg_(self) -> str | None:
        return display.svg(self)

    def __repr__(self) -> str:
        return display.listing(self)


def assemble(
    inputs: Sequence[FrozenInput],
    outputs: Sequence[Node],
    nodes: Sequence[FrozenApply],
    scheduled: bool,
) -> FrozenFunctionGraph:
    """Intern a graph for a caller that has checked it and has its nodes in order."""
    header = b"G%d,%d,%d:" % (len(inputs), len(outputs), scheduled)
    parts = (*inputs, *outputs, *(nodes if scheduled else ()))
    digest = sha256(header + b"".join([part.digest for part in parts])).digest()
    if (graph := find_interned(digest)) is not None:
        return graph
    graph = allocate(FrozenFunctionGraph)
    assign(graph, "digest", digest.hex())
    assign(graph, "inputs", tuple(inputs))
    assign(graph, "outputs", tuple(outputs))
    assign(graph, "nodes", tuple(nodes))
    assign(graph, "scheduled", scheduled)
    return publish(digest, graph)
