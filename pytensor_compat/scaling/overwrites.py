"""After each replacement, a ``DestroyHandler`` checks every in-place node, and the whole graph.

Here it checks what has changed since the graph was last found sound. Stock's own code still says
what each node overwrites and which readers it must wait for, but is asked of few nodes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pytensor import config
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.utils import InconsistencyError

from pytensor_compat.upstream import destroy_handler as upstream

Method = Callable[..., Any]


class _Ledger:
    """What a handler's in-place nodes overwrite, and what is yet to be looked at again.

    A *root* is a variable that is no view, and its *impact* is itself and all its views.
    """

    def __init__(self, handler: DestroyHandler) -> None:
        self.views = handler.view_i
        #: Stock's three: each variable's root, each root's impact, and each root's destroyer.
        self.tables: upstream.Tables = {}, {}, {}
        self.roots: dict[Apply, list[Variable]] = {}
        #: For each in-place node the readers that it waits for, and the reverse.
        self.readers: dict[Apply, Iterable[Apply]] = {}
        self.waiting: dict[Apply, set[Apply]] = {}
        #: The in-place nodes whose rows in ``tables``, and whose ``readers``, may be out of date.
        self.stale: set[Apply] = set(upstream.destroyers(handler))
        self.unordered: set[Apply] = set()
        #: Any new cycle passes through one of these.
        self.changed: set[Apply] = set(handler.debug_all_apps)

    def note(self, node: Apply, operands: Iterable[Variable]) -> None:
        """A node has begun or ceased to read these."""
        root_of, _, destroyer_of = self.tables
        self.stale.update(destroyer_of[root_of[v]] for v in operands if v in root_of)
        if node.op.destroy_map:
            self.stale.add(node)

    def refresh(self, handler: DestroyHandler) -> upstream.Tables:
        """Bring the tables up to date. If two nodes overwrite one root, they stay as they were."""
        if self.stale:
            root_of, impact_of, destroyer_of = self.tables
            new = upstream.tables_of(handler, self.stale & handler.debug_all_apps)
            for root in new[2]:
                if root in destroyer_of and destroyer_of[root] not in self.stale:
                    raise InconsistencyError(f"Multiple destroyers of {root}")
            for root in [root for node in self.stale for root in self.roots.pop(node, ())]:
                del destroyer_of[root]
                for variable in impact_of.pop(root):
                    del root_of[variable]
            root_of |= new[0]
            impact_of |= new[1]
            destroyer_of |= new[2]
            for root, node in new[2].items():
                self.roots.setdefault(node, []).append(root)
            self.unordered |= self.stale
            self.stale = set()
        return self.tables

    def validate(self, handler: DestroyHandler) -> None:
        _, impact_of, _ = self.refresh(handler)
        present = self.unordered & handler.debug_all_apps
        impacts = {root: impact_of[root] for node in present for root in self.roots.get(node, ())}
        readers = upstream.orderings_of(handler, present, impacts)
        for node in self.unordered:
            for reader in self.readers.pop(node, ()):
                self.waiting[reader].remove(node)
        for node, own in readers.items():
            self.readers[node] = own
            for reader in own:
                self.waiting.setdefault(reader, set()).add(node)
        self.unordered = set()
        self.changed |= present

        def following(node: Apply) -> Iterator[Apply]:
            yield from self.waiting.get(node, ())
            for output in node.outputs:
                yield from handler.clients[output]

        if _has_cycle(self.changed & handler.debug_all_apps, following):
            raise InconsistencyError("Dependency graph contains cycles")
        self.changed = set()


def _has_cycle(starts: Iterable[Apply], following: Callable[[Apply], Iterator[Apply]]) -> bool:
    done: set[Apply] = set()
    path: dict[Apply | None, Iterator[Apply]] = {None: iter(starts)}
    while path:
        node = next(path[next(reversed(path))], None)
        if node is None:
            done.add(path.popitem()[0])  # type: ignore[arg-type]
        elif node in path:
            return True
        elif node not in done:
            path[node] = following(node)
    return False


#: Beside the handlers and not on them, so that none reaches a pickle.
ledgers = weakref.WeakKeyDictionary[DestroyHandler, _Ledger]()


def _ledger(handler: DestroyHandler) -> _Ledger:
    ledger = ledgers.get(handler)
    if ledger is None or ledger.views is not handler.view_i:  # It has been attached anew.
        ledger = ledgers[handler] = _Ledger(handler)
    return ledger


def _noting(operands: Callable[..., Sequence[Variable]]) -> Callable[[Method], Method]:
    def replacement(stock: Method) -> Method:
        def callback(
            handler: DestroyHandler, fgraph: FunctionGraph, node: Apply, *rest: Any, **named: Any
        ) -> None:
            if (ledger := ledgers.get(handler)) is not None:
                ledger.note(node, operands(node, *rest))
                ledger.changed.add(node)
            stock(handler, fgraph, node, *rest, **named)

        return callback

    return replacement


noting_inputs = _noting(lambda node, *rest: node.inputs)
noting_old_and_new = _noting(lambda node, position, old, new, *rest: (old, new))


def refresh(handler: DestroyHandler) -> upstream.Tables:
    return _ledger(handler).refresh(handler)


def _destroyers_of_roots(handler: DestroyHandler) -> dict[Variable, Apply]:
    ledger = ledgers.get(handler)
    return dict(ledger.tables[2]) if ledger else vars(handler)["root_destroyer"]


#: A copy, since the in-place passes count on a table that does not follow their changes.
ROOT_DESTROYER = property(
    _destroyers_of_roots, lambda handler, table: vars(handler).update(root_destroyer=table)
)


def of_changes_only(stock: Method) -> Method:
    def validate(handler: DestroyHandler, fgraph: FunctionGraph) -> bool:
        if handler.algo == "fast" or not upstream.destroyers(handler):
            return stock(handler, fgraph)
        _ledger(handler).validate(handler)
        return True

    return validate


def of_all_at_once(stock: Method) -> Method:
    """A ``Supervisor`` asks of each input and output in turn whether it is overwritten."""

    def validate(supervisor: Any, fgraph: FunctionGraph) -> object:
        handler = getattr(fgraph, "destroy_handler", None)
        if handler is None or config.cycle_detection == "fast":
            return stock(supervisor, fgraph)
        overwritten = handler.refresh_droot_impact()[0]
        for variables in (supervisor.protected, fgraph.outputs) if overwritten else ():
            for variable in filter(overwritten.__contains__, variables):
                raise InconsistencyError(f"Trying to destroy a protected variable: {variable}")
        return None

    return validate
