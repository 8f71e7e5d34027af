"""The third pass: which sinks share a loop, and in what order all steps run.

A sink's *domain* is the lengths of its axes. Its *stage* is the most sinks of that domain that lie
on any path to it, as a total does before the loop that divides by it. Sinks of one domain and one
stage are one loop.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, Node
from frozen_graph.traversal import ancestry
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.loops.body import op_of
from pytensor_compat.kernels.lowering import arrays

Domain = tuple[Node, ...]


class Single(NamedTuple):
    """A node outside the loops.

    Attributes
    ----------
    copied
        The positions of inputs that it would overwrite while others still need them.
    offered
        For an `Empty`: an array that may serve in its place, if it is ours and dense.
    """

    node: FrozenApply
    copied: Sequence[int] = ()
    offered: Sequence[Node] = ()


class Group(NamedTuple):
    domain: Domain
    sinks: Sequence[FrozenApply]


class Order(NamedTuple):
    """``varying`` has the nodes that depend on a position, and so are within loops."""

    steps: list[Single | Group]
    varying: frozenset[Node]
    memory: Mapping[Node, Node]
    outputs: Sequence[Node]


def depths_of(nodes: Sequence[Node]) -> tuple[dict[Node, dict[Domain, int]], dict[Node, Domain]]:
    """For each node, the stages of each domain that lie behind it. And each sink's domain."""
    equal = arrays.EqualLengths()
    for node in nodes:
        equal.note(node)
    depths: dict[Node, dict[Domain, int]] = {}
    domains: dict[Node, Domain] = {}
    for node in nodes:
        depth, *others = sorted((depths[v] for v in node.inputs), key=len, reverse=True) or [{}]
        later = [(d, n) for own in others if own is not depth for d, n in own.items()]
        if later := [(d, n) for d, n in later if depth.get(d, 0) < n]:
            depth = {**depth, **dict(sorted(later, key=lambda pair: pair[1]))}
        if isinstance(op := op_of(node), body.Sink) and op.rank:
            domain = domains[node] = tuple(map(equal.find, body.lengths_of(node)))
            depth = {**depth, domain: depth.get(domain, 0) + 1}
        depths[node] = depth
    return depths, domains


class _Scheduler:
    """Takes the steps that are ready in the graph's own order, which keeps few arrays alive.

    A step that overwrites an array waits for all that read it.
    """

    def __init__(self, graph: FrozenFunctionGraph, results: Sequence[Node]) -> None:
        self.nodes = ancestry(graph.outputs)
        self.number = {node: i for i, node in enumerate(self.nodes)}
        self.varying = frozenset(node for node, axes in body.axes_of(self.nodes).items() if axes)
        depths, domains = depths_of(self.nodes)
        self.stages = {sink: (domain, depths[sink][domain]) for sink, domain in domains.items()}
        self.waiting = {node: len({*node.inputs}) for node in self.nodes}
        self.clients: dict[Node, list[Node]] = defaultdict(list)
        self.memory: dict[Node, Node] = {}
        for node in self.nodes:
            self.memory[node] = self.memory[base] if (base := arrays.viewed_by(node)) else node
            for given in dict.fromkeys(node.inputs):
                self.clients[given].append(node)
        self.unready: dict[tuple[Domain, int], int] = defaultdict(int)
        for stage in self.stages.values():
            self.unready[stage] += 1
        self.gathered: dict[tuple[Domain, int], list[FrozenApply]] = defaultdict(list)
        self.ready: list[tuple[int, Single | Group]] = []
        self.blocked: dict[FrozenApply, None] = {}
        self._find_readers(results)

    def _overwritten(self, node: Node) -> dict[int, Node]:
        return {i: self.memory[node.inputs[i]] for i in arrays.overwritten_by(node)}

    def _find_readers(self, results: Sequence[Node]) -> None:
        """For each array that is overwritten, the steps that have yet to read it."""
        self.readers: dict[Node, set[Node | None]] = {
            array: set() for node in self.nodes for array in self._overwritten(node).values()
        }
        self.reads: dict[Node, frozenset[Node]] = {}
        for node in self.nodes:
            given = node.inputs[:1] if isinstance(op_of(node), arrays.After) else node.inputs
            inside = (self.reads[own] for own in given if own in self.varying)
            read = frozenset(self.memory[v] for v in given if self.memory[v] in self.readers)
            self.reads[node] = read.union(*inside)
            if isinstance(node, FrozenApply) and node not in self.varying:
                for array in self.reads[node]:
                    self.readers[array].add(node)
        for result in results:
            self.readers.get(self.memory[result], set()).add(None)

    def _still_needed(self, node: FrozenApply) -> list[int]:
        return [i for i, array in self._overwritten(node).items() if self.readers[array] - {node}]

    def _finish(self, finished: Sequence[Node]) -> None:
        pending = list(finished)
        while pending:
            node = pending.pop()
            if node not in self.varying:
                for array in self.reads[node]:
                    self.readers[array].discard(node)
            for client in self.clients[node]:
                self.waiting[client] -= 1
                pending += [] if self.waiting[client] else self._arrive(client)

    def _arrive(self, node: Node) -> list[Node]:
        """Note that a node's inputs are ready. It is given back if it is no step of its own."""
        if node in self.varying or not isinstance(node, FrozenApply):
            return [node]
        if (stage := self.stages.get(node)) is None:
            heapq.heappush(self.ready, (self.number[node], Single(node)))
            return []
        self.gathered[stage].append(node)
        self.unready[stage] -= 1
        if not self.unready[stage]:
            self._release(stage)
        return []

    def _release(self, stage: tuple[Domain, int]) -> None:
        sinks = sorted(self.gathered.pop(stage), key=self.number.__getitem__)
        heapq.heappush(self.ready, (self.number[sinks[-1]], Group(stage[0], sinks)))

    def _unblock(self, is_stuck: bool) -> None:
        """If no step is ready, a loop runs without its later sinks. Failing that, copy."""
        for node in [node for node in self.blocked if not self._still_needed(node)]:
            del self.blocked[node]
            heapq.heappush(self.ready, (self.number[node], Single(node)))
        if self.ready or not is_stuck:
            return
        if self.gathered:
            self._release(min(self.gathered, key=lambda stage: self.unready[stage]))
        elif self.blocked:
            del self.blocked[node := min(self.blocked, key=self.number.__getitem__)]
            heapq.heappush(self.ready, (self.number[node], Single(node, self._still_needed(node))))

    def steps(self) -> Iterator[Single | Group]:
        self._finish([n for node in self.nodes if not node.inputs for n in self._arrive(node)])
        while self.ready:
            _, step = heapq.heappop(self.ready)
            if isinstance(step, Single) and not step.copied and self._still_needed(step.node):
                self.blocked[step.node] = None
            else:
                yield step
                self._finish(step.sinks if isinstance(step, Group) else [step.node])
            self._unblock(is_stuck=not self.ready)


def fused(graph: FrozenFunctionGraph, n_results: int) -> Order:
    """For an unrolled graph, whose last outputs are results."""
    results = graph.outputs[len(graph.outputs) - n_results :]
    scheduler = _Scheduler(graph, results)
    return Order(list(scheduler.steps()), scheduler.varying, scheduler.memory, results)
