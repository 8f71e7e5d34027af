import copy
import gc
import pickle
import sys
import threading
import weakref
from hashlib import sha256

import pytest

from frozen_graph import FormatVersionError, FrozenFunctionGraph, FrozenGraphError, pickling
from frozen_graph.interning import live_count
from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenInput
from frozen_graph.payload import Payload
from tests.support import run_code


def payload(text):
    return Payload(sha256(text.encode()).digest(), text)


REAL = payload("real")


def apply(op, *inputs, outputs=1):
    return FrozenApply(payload(op), inputs, [REAL] * outputs)


def chain(length, op="f"):
    given = node = FrozenInput(0, REAL)
    for _ in range(length):
        node = apply(op, node)
    return FrozenFunctionGraph([given], [node])


def test_equal_structure_is_one_object():
    assert chain(5) is chain(5)
    assert len({chain(5).digest, chain(6).digest, chain(5, "g").digest}) == 3


def test_the_digest_is_pinned():
    assert chain(2).digest == "c1fff78b1f907e7c920f6c0a90692f3d0adce0c4940475202ee8a621c3b26921"


def test_operand_order_and_unused_inputs_count():
    a, b = FrozenInput(0, REAL), FrozenInput(1, REAL)
    assert apply("f", a, b) is not apply("f", b, a)
    assert FrozenFunctionGraph([a], [a]) is not FrozenFunctionGraph([a, b], [a])


def test_an_undeclared_input_is_refused():
    with pytest.raises(ValueError, match=r"FrozenInput\(1, real\), which is not among"):
        FrozenFunctionGraph([FrozenInput(0, REAL)], [FrozenInput(1, REAL)])
    with pytest.raises(TypeError, match=r"pytensor_compat\.freeze"):
        FrozenFunctionGraph(["x"], [])


def test_nothing_can_be_assigned_or_deleted():
    graph, pair = chain(1), apply("pair", outputs=2)
    things = [graph, graph.nodes[0], graph.inputs[0], FrozenConstant(REAL, REAL), pair.outputs[1]]
    for thing in [*things, REAL]:
        for name in ("digest", "inputs", "op", "data", "anything"):
            with pytest.raises(FrozenGraphError, match=r"pytensor_compat\.thaw"):
                setattr(thing, name, None)
            with pytest.raises(FrozenGraphError):
                delattr(thing, name)
        assert not hasattr(thing, "__dict__")


def test_replace_makes_only_the_nodes_that_depend_on_the_edit():
    a, b = FrozenInput(0, REAL), FrozenInput(1, REAL)
    left, right = apply("f", apply("f", a)), apply("g", b)
    first, second = apply("split", left, right, outputs=2).outputs
    graph = FrozenFunctionGraph([a, b], [second, left])
    edited = graph.replace({right: apply("h", b)})
    assert [str(node.op) for node in edited.nodes if node not in graph.nodes] == ["h", "split"]
    assert edited.outputs[0].index == 1 and edited.outputs[1] is left
    assert graph.outputs == (second, left) and first.owner is second.owner


def test_replacements_are_simultaneous():
    a, b = FrozenInput(0, REAL), FrozenInput(1, REAL)
    swapped = FrozenFunctionGraph([a, b], [apply("f", a, b)]).replace({a: b, b: a})
    assert swapped.outputs == (apply("f", b, a),)


def test_a_schedule_is_identity_and_keeps_nodes_apart():
    a, b = FrozenInput(0, REAL), FrozenInput(1, REAL)
    first, second = apply("f", a), apply("f", b)
    forward = FrozenFunctionGraph([a, b], [first, second], [first, second])
    backward = FrozenFunctionGraph([a, b], [first, second], [second, first])
    assert forward is not backward and backward.nodes == (second, first)
    assert pickle.loads(pickle.dumps(backward)) is backward
    assert [node.occurrence for node in forward.replace({b: a}).nodes] == [0, 1]


def test_copies_and_pickles_are_the_interned_object():
    graph = chain(30_000)
    for thing in (graph, graph.nodes[-1]):
        assert pickle.loads(pickle.dumps(thing)) is thing
        assert copy.deepcopy(thing) is thing and copy.copy(thing) is thing


def test_an_unknown_format_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "FORMAT_VERSION", 99)
        content = pickle.dumps(chain(1))
    with pytest.raises(FormatVersionError, match="format version 99"):
        pickle.loads(content)


def test_dropped_graphs_are_freed():
    gc.collect()
    before, graph = live_count(), chain(50_000, "dropped")
    full, first = live_count(), weakref.ref(graph.nodes[0])
    del graph
    assert first() is None and live_count() <= before
    assert full > live_count() + 50_000  # Not `before`, which may count other tests' garbage.


def test_threads_agree():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for attempt in range(20):
            results, start = [], threading.Barrier(4)

            def work(op=f"race {attempt}", results=results, start=start):
                start.wait()
                results.append(chain(300, op))

            threads = [threading.Thread(target=work) for _ in range(4)]
            for action in ("start", "join"):
                for thread in threads:
                    getattr(thread, action)()
            assert len(results) == 4
            assert len({(id(graph), *map(id, graph.nodes)) for graph in results}) == 1
    finally:
        sys.setswitchinterval(interval)


def test_importing_brings_in_no_pytensor_or_numpy():
    code = (
        "import sys, frozen_graph, pytensor_compat; print({'numpy', 'pytensor'} & {*sys.modules})"
    )
    assert run_code(code) == "set()"
