"""Freezing, editing, and the shim's cost on a first compile: `python -m benchmarks.graphs`."""

import gc
import itertools
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.vm import VMLinker

import pytensor_compat as pc
from benchmarks.measuring import best_of, heading, per_call, verdict
from frozen_graph.interning import live_count
from frozen_graph.nodes import FrozenApply
from pytensor_compat.upstream import lines


def graph(size: int) -> tuple[list[Any], Any]:
    """Unary and binary nodes, each on the last result and an earlier one."""
    inputs = pt.dvectors("xy")
    values, rng = list(inputs), np.random.default_rng(0)
    for step in range(size):
        op = (pt.sin, pt.add, pt.tanh, pt.mul)[step % 4]
        operands = [values[-1], values[rng.integers(len(values))]][: 1 + step % 2]
        values += Apply(op, operands, [pt.TensorType("float64", (None,)).make_variable()]).outputs
    return inputs, values[-1]


def freezing() -> None:
    (inputs, out), (more_inputs, more) = graph(10_000), graph(100_000)
    gc.collect()
    gc.freeze()
    empty = live_count()
    # Each result is dropped before the next run, so the table starts empty every time.
    times = best_of(
        7,
        freeze=lambda: pc.freeze(inputs, [out]).digest,
        clone=lambda: FunctionGraph(inputs, [out], clone=True),
        tenfold=lambda: pc.freeze(more_inputs, [more]).digest,
    )
    verdict(
        "freeze / FunctionGraph(clone=True), 10,000 nodes",
        times["freeze"] / times["clone"],
        at_most=0.35,
    )
    verdict("freeze of 100,000 nodes / of 10,000", times["tenfold"] / times["freeze"], at_most=15)
    verdict("nodes left in the table after dropping the graphs", live_count() - empty, at_most=5)

    gc.unfreeze()


def substituting() -> None:
    for size, repeats in ((10_000, 3), (100_000, 1)):  # Stock takes minutes on the larger one.
        inputs, out = graph(size)
        change = {inputs[0]: pt.dvector("z")}
        times = best_of(
            repeats,
            ours=partial(pc.graph_substitute, out, change),
            stock=partial(graph_replace, out, change),
        )
        verdict(
            f"graph_substitute / graph_replace, {size:,} nodes",
            times["ours"] / times["stock"],
            at_most=1,
        )


def memory() -> None:
    inputs, out = graph(10_000)
    tracemalloc.start()
    frozen = pc.freeze(inputs, [out])
    gc.collect()
    verdict("bytes a frozen node", tracemalloc.get_traced_memory()[0] / 10_000, at_most=600)
    tracemalloc.stop()

    old, before = frozen.nodes[-100], live_count()
    edited = frozen.replace({old: FrozenApply(frozen.nodes[2].op, old.inputs, old.types)})
    assert edited is not frozen
    verdict(
        "nodes allocated by an edit that 100 nodes depend on",
        live_count() - before - 1,
        at_most=100,
    )


def rewriting() -> None:
    (x, y), body = graph(2_000)
    op = pc.OpFromGraph([x, y], [body])
    many = once = op(x, y)
    for _ in range(99):
        many = op(many, y)
    to_cosine = node_rewriter([pt.sin])(lambda fgraph, node: [pt.cos(*node.inputs)])
    times = best_of(
        5, once=lambda: pc.rewrite(once, to_cosine), many=lambda: pc.rewrite(many, to_cosine)
    )
    verdict(
        "rewrite of a 2,000-node body that occurs 100 times / once",
        times["many"] / times["once"],
        at_most=2,
    )


def beside_upstream() -> None:
    """From 3.1 on, PyTensor has frozen graphs of its own."""
    if lines.LEGACY:
        return
    inputs, out = graph(10_000)
    freezers = {
        "upstream": lambda last: lines.UpstreamFrozenGraph.from_io(inputs, [last]).toposort(),
        "ours": lambda last: pc.freeze(inputs, [last]).nodes,
    }
    for name, freeze in freezers.items():
        times = []
        for _ in range(5):
            gc.collect()  # Upstream's nodes are in cycles, and would be found again.
            times.append(best_of(1, run=lambda freeze=freeze: freeze(out))["run"])
        gc.collect()
        tracemalloc.start()
        nodes = freeze(out)
        size = tracemalloc.get_traced_memory()[0] / len(nodes)
        tracemalloc.stop()
        print(f"{name}: {min(times) * 1e3:.0f} ms to freeze 10,000 nodes, {size:.0f} bytes a node")
        del nodes


def first_compile() -> None:
    mode = Mode(VMLinker(use_cloop=False, c_thunks=False), "fast_run")

    # A new graph each time, or stock would find an earlier op interned, with what that has cached.
    factors = itertools.count(2.0)

    def compiled() -> Any:
        (x, y), body = graph(60)
        op = OpFromGraph([x, y], [body.cumsum() * next(factors)])
        steps = pytensor.scan(lambda s: op(s, y), outputs_info=[x], n_steps=3, return_updates=False)
        function = pytensor.function([x, y], pt.grad(steps.sum(), x), mode=mode)
        function(np.ones(3), np.ones(3))
        return function

    def shimmed() -> Any:
        with pc.installed():  # Uninstalling empties the memo.
            return compiled()

    with pytensor.config.change_flags(mode=mode):
        times = best_of(9, stock=compiled, shim=shimmed)
        verdict(
            "first compile of nested graphs, shim / stock",
            times["shim"] / times["stock"],
            at_most=1.1,
        )
        stock, value = compiled(), np.ones(3)
        with pc.installed():
            ours = compiled()
            times = per_call(stock=lambda: stock(value, value), shim=lambda: ours(value, value))
    verdict("a call of that function, shim / stock", times["shim"] / times["stock"], at_most=1.0)


if __name__ == "__main__":
    heading("Frozen graphs")
    for benchmark in (memory, freezing, rewriting, first_compile, beside_upstream, substituting):
        benchmark()
