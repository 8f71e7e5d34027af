"""Which steps of a graph run block by block together, and where the others go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenInput, Node
from pytensor_compat.kernels.dependencies import aliases_of
from pytensor_compat.kernels.emitter import Step, Writer
from pytensor_compat.kernels.lowering.blocks.roles import Role, role_of
from pytensor_compat.kernels.lowering.blocks.writing import Blocks
from pytensor_compat.kernels.lowering.row_passes import RowPass


def _overwritten(step: Step) -> Mapping[int, Sequence[int]]:
    """As a ``destroy_map``. A product that a loop computes itself is in no array."""
    if isinstance(step, RowPass):
        own = aliases_of(step.node, "destroy_map").items()
        return {j: at for j, at in own if at[0] not in step.before}
    return aliases_of(step, "destroy_map") if isinstance(step, FrozenApply) else {}


class _Plan:
    """What binds a graph's steps to each other. Each goes by its position.

    Attributes
    ----------
    follows
        The steps that must come before each: its inputs', and the readers of what it overwrites.
    awaits
        Those of them that must have done *all* their rows by then.
    origin
        For a view, the value that it is a view of, row for row.
    """

    def __init__(
        self, graph: FrozenFunctionGraph, steps: Sequence[Step], roles: Mapping[int, Role]
    ) -> None:
        self.steps, self.roles = steps, dict(roles)
        self.follows: list[set[int]] = [set() for _ in steps]
        self.awaits: list[set[int]] = [set() for _ in steps]
        self.origin: dict[Node, Node] = {}
        self.users: dict[Node, set[int]] = defaultdict(set)
        for output in graph.outputs:
            self.users[output].add(len(steps))
        self._follow_values()
        self._follow_memory()

    def _split(self, k: int) -> Collection[int]:
        return self.roles[k].split if k in self.roles else ()

    def _follow_values(self) -> None:
        maker: dict[Node, int] = {}
        by_row: set[Node] = set()
        for k, step in enumerate(self.steps):
            for i, value in enumerate(step.inputs):
                self.users[value].add(k)
                if value in maker:
                    self.follows[k].add(maker[value])
                    if value not in by_row or i not in self._split(k):
                        self.awaits[k].add(maker[value])
            maker |= dict.fromkeys(step.outputs, k)
            if role := self.roles.get(k):
                by_row.update(role.rows_of(step))
                if role.is_view:
                    origin = self.origin.get(step.inputs[0], step.inputs[0])
                    self.origin |= dict.fromkeys(step.outputs, origin)

    def _follow_memory(self) -> None:
        """A block's rows may be overwritten early only if each reader has them as the same rows."""
        memory: dict[Node, Node] = {}
        reads: dict[Node, list[tuple[int, int, Node | None]]] = defaultdict(list)
        for k, step in enumerate(self.steps):
            rows = {i: self.origin.get(step.inputs[i], step.inputs[i]) for i in self._split(k)}
            places = [memory.get(value, value) for value in step.inputs]
            for i, place in enumerate(places):
                reads[place].append((k, i, rows.get(i)))
            for i in (i for positions in _overwritten(step).values() for i in positions):
                for reader, position, its_rows in reads[places[i]]:
                    if reader != k:
                        self.follows[k].add(reader)
                    if (reader, position) != (k, i) and (i not in rows or its_rows is not rows[i]):
                        self.awaits[k].add(reader)
            if k in self.awaits[k]:
                self.roles.pop(k, None)
            if isinstance(step, FrozenApply):
                for j, (i, *_) in aliases_of(step, "view_map").items():
                    memory[step.outputs[j]] = places[i]

    def families(self) -> Iterator[set[int]]:
        """Steps that share rows, if those are the rows of an argument or of data."""
        rows = {
            k: [*(self.steps[k].inputs[i] for i in role.split), *role.rows_of(self.steps[k])]
            for k, role in self.roles.items()
        }
        sharing: dict[Node, list[int]] = defaultdict(list)
        for k, values in rows.items():
            for value in values:
                sharing[value].append(k)
        while rows:
            family, waiting, has_data = set(), [next(iter(rows))], False
            while waiting:
                family.add(k := waiting.pop())
                for value in rows.pop(k, ()):
                    waiting += sharing.pop(value, ())
                    has_data |= isinstance(value, FrozenInput)
            if has_data:
                yield family

    def parted(self, order: Sequence[int], family: set[int]) -> list[list[int]]:
        """The first steps of a family that can run together, between those before and after."""
        before, together, after = (dict[int, None]() for _ in range(3))
        for k in order:
            if not after.keys().isdisjoint(self.follows[k]):
                after[k] = None
            elif k in family and together.keys().isdisjoint(self.awaits[k]):
                together[k] = None
            else:
                (before if together.keys().isdisjoint(self.follows[k]) else after)[k] = None
        # One that has nothing to do with the others may yet belong with a later group.
        needed = {j for k in together for j in self.follows[k]}
        linked = [k for k in together if k in needed or together.keys() & self.follows[k]]
        group = linked or list(together)
        return [list(before), group, sorted({*after, *together} - {*group})]

    def blocks(self, together: Sequence[int], thin: Collection[Node]) -> Blocks | None:
        """None unless that leaves fewer arrays of all rows to allocate."""
        members = [(self.steps[k], self.roles[k]) for k in together]
        made = [value for step, _ in members for value in step.outputs]
        outputs = [value for value in made if not self.users[value] <= {*together}]
        blocks, saved = Blocks(members, outputs, thin), 0
        for step, role in members:
            in_place = {step.outputs[j] for j in _overwritten(step)}
            for value in () if role.is_view else role.rows_of(step):
                saved += (value not in in_place) - (value in blocks.wanted)
        return blocks if saved > 0 else None


def grouped(
    graph: FrozenFunctionGraph,
    steps: Sequence[Step],
    thin_matrices: Collection[Node],
    writer_of: Callable[[FrozenApply], Writer | None],
) -> list[Step]:
    """The steps in an order that computes the same, with one `Blocks` for each group."""
    roles = {k: role for k, step in enumerate(steps) if (role := role_of(step, writer_of))}
    plan = _Plan(graph, steps, roles)
    families = {k: family for family in plan.families() for k in family}
    done: list[Step] = []
    waiting: list[list[int] | Blocks] = [list(range(len(steps)))]
    while waiting:
        order = waiting.pop()
        if isinstance(order, Blocks):
            done.append(order)
        elif family := next((families[k] for k in order if k in families.get(k, ())), None):
            before, together, after = plan.parted(order, family)
            family.difference_update(together)
            blocks = plan.blocks(together, thin_matrices)
            waiting += [after, blocks, before] if blocks else [order]
        else:
            done += [steps[k] for k in order]
    return done
