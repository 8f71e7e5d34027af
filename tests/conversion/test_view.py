import copy
import pickle
import traceback

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor import config
from pytensor.graph.basic import equal_computations
from pytensor.graph.features import Feature
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.rewriting import basic as rewriting
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import applys_between

import pytensor_compat as pc
from frozen_graph import FrozenGraphError
from tests.support import function, printed

EDITS = """
graph.replace(out, given)
graph.replace_all([(out, given)])
graph.replace_all_validate([(out, given)])
graph.change_node_input(node, 0, given)
graph.add_output(given)
graph.add_input(given)
graph.remove_output(0)
graph.remove_input(0)
graph.remove_node(node)
graph.attach_feature(Feature())
MergeOptimizer().rewrite(graph)
in2out(node_rewriter(None)(lambda fgraph, node: [node.outputs[0].type()])).rewrite(graph)
graph.outputs = []
graph.outputs[0] = given
graph.inputs.append(given)
del graph.inputs
graph.apply_nodes.clear()
graph.variables.add(given)
graph.clients[out].append(None)
graph.clients.pop(out)
node.op = None
node.inputs = []
node.inputs[0] = given
node.outputs.pop()
out.owner = None
out.type = None
constant.data = 0
del constant.data
""".strip().splitlines()


def example():
    x = pt.dvector("x")
    return pc.OpFromGraph([x], [pt.exp(x) * np.array([2.0, 3.0])])


@pytest.mark.parametrize("edit", EDITS)
def test_every_edit_is_refused_with_the_way_out(edit):
    op = example()
    graph, before = op.fgraph, printed(op.inner_outputs)
    (out,), (given,) = graph.outputs, graph.inputs
    tools = {"Feature": Feature, **vars(rewriting)}
    scope = {"graph": graph, "out": out, "given": given, "node": out.owner}
    with pytest.raises(FrozenGraphError, match=r"pytensor_compat\.rewrite"):
        exec(edit, {**tools, **scope, "constant": out.owner.inputs[1]})
    assert op.fgraph is graph and printed(op.inner_outputs) == before


def test_the_error_points_at_the_callers_line():
    graph = example().fgraph
    with pytest.raises(FrozenGraphError) as caught:
        graph.replace(graph.outputs[0], graph.inputs[0])
    assert f'"{__file__}", line {caught.tb.tb_lineno}' in str(caught.value)
    assert "graph.replace(graph.outputs[0], graph.inputs[0])" in str(caught.value)


def test_clones_and_pickles_of_inner_variables_are_ordinary():
    graph, x = example().fgraph, pt.dvector("x")
    (cloned,) = clone_replace(graph.outputs, {graph.inputs[0]: x})
    assert equal_computations([cloned], [pt.exp(x) * np.array([2.0, 3.0])])
    for out in (
        cloned,
        copy.deepcopy(graph.outputs[0]),
        pickle.loads(pickle.dumps(graph.outputs[0])),
    ):
        out.owner.inputs[0] = x
        assert type(out) is type(x)


def named_op(name):
    x = pt.dvector("x")
    inner = x[5]
    inner.name = name
    return pc.OpFromGraph([x], [pc.OpFromGraph([x], [inner + 1], name=f"{name}_op")(x)])


def test_each_user_sees_their_own_names_at_every_depth():
    first, second, x = named_op("alice"), named_op("bob"), pt.dvector("x")
    assert first == second and pc.inner_graph(first) is pc.inner_graph(second)
    for op, own, other in ((first, "alice", "bob"), (second, "bob", "alice")):
        for text in (printed(op(x)), printed(pickle.loads(pickle.dumps(op))(x))):
            assert f"'{own}'" in text and f"{own}_op" in text and other not in text


def first_failing(x):
    return pc.OpFromGraph([x], [x[5]])(x)


def second_failing(x):
    return pc.OpFromGraph([x], [x[5]])(x)


def test_each_user_sees_their_own_stack_trace_in_errors(shim):
    x = pt.dvector("x")
    for own, other in ((first_failing, second_failing), (second_failing, first_failing)):
        with config.change_flags(exception_verbosity="high"), pytest.raises(IndexError) as caught:
            function([x], own(x) + 1)([1.0])
        message = "".join(traceback.format_exception_only(caught.value))
        assert own.__name__ in message and other.__name__ not in message


def test_an_inlined_body_can_be_rewritten_in_place(shim):
    x = pt.dvector("x")
    op = pc.OpFromGraph([x], [x * pt.exp(pt.exp(pt.ones(2)))])
    (inlined,) = graph_replace(op.inner_outputs, {op.inner_inputs[0]: x})
    assert not set(applys_between([x], [inlined])) & op.fgraph.apply_nodes
    np.testing.assert_allclose(function([x], rewrite_graph(inlined))([1.0, 1.0]), np.exp(np.e))
