import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.rewriting.basic import graph_rewriter, in2out, node_rewriter
from pytensor.tensor.blockwise import Blockwise

import pytensor_compat as pc
from tests.support import function, loop, printed


@node_rewriter([pt.sin])
def sin_to_cos(fgraph, node):
    return [pt.cos(*node.inputs)]


@pytest.fixture(params=["stock", "shim"], autouse=True)
def either(request):
    if request.param == "shim":
        pc.install()


def nested(rows, f):
    v = pt.dvector("v")
    core = OpFromGraph([v], [loop(lambda a: f(a) * 2, sequences=[f(v)])])
    return f(OpFromGraph([rows], [Blockwise(core, signature="(n)->(n)")(rows)])(rows))


@pytest.mark.parametrize("rewriter", [sin_to_cos, in2out(sin_to_cos)], ids=["node", "graph"])
def test_it_reaches_every_depth_of_a_copy(rewriter):
    rows, value = pt.dmatrix("rows"), np.array([[0.1, 0.2]])
    out = nested(rows, pt.sin)
    before = printed(out)
    edited = pc.rewrite(out, rewriter)
    assert_allclose(function([rows], edited)(value), np.cos(np.cos(np.cos(value)) * 2))
    assert printed(out) == before
    assert pc.freeze([rows], edited) is pc.freeze([rows], nested(rows, pt.cos))


def test_what_did_not_match_is_the_same_object():
    rows = pt.dmatrix("rows")
    untouched = nested(rows, pt.tanh)
    assert pc.rewrite([untouched], sin_to_cos) == [untouched]
    after = untouched.owner.inputs[0].owner.op(pt.sin(untouched))
    edited = pc.rewrite(after, sin_to_cos)
    assert edited.owner.op is after.owner.op
    assert edited.owner.inputs[0].owner.inputs == [untouched]


def test_a_body_that_occurs_many_times_is_rewritten_once():
    seen = []
    counting = node_rewriter([pt.sin])(lambda fgraph, node: seen.append(node))
    v = out = pt.dvector("v")
    for _ in range(10):
        out = OpFromGraph([v], [pt.sin(v)])(out)
    assert pc.rewrite(out, counting) is out and len(seen) == 1


@pytest.mark.parametrize("result", [[pt.dmatrix()], [3], "text", [None, None]])
def test_a_wrong_result_names_the_variable(result):
    v = pt.dvector("v")
    inner = pt.sin(v)
    inner.name = "culprit"
    with pytest.raises(TypeError, match="'culprit'"):
        pc.rewrite(pc.OpFromGraph([v], [inner])(v), node_rewriter([pt.sin])(lambda f, n: result))


def test_a_graph_rewriters_wrong_type_names_the_variable():
    out = pt.sin(pt.dvector("v"))
    out.name = "culprit"
    with pytest.raises(TypeError, match="'culprit'"):
        pc.rewrite(out, graph_rewriter(lambda g: g.replace(g.outputs[0], g.inputs[0].sum())))
    with pytest.raises(TypeError, match="node_rewriter"):
        pc.rewrite(out, print)


def test_a_rewriter_that_raises_leaves_the_graph_as_it_was():
    @graph_rewriter
    def half_done(fgraph):
        in2out(sin_to_cos).rewrite(fgraph)
        raise KeyError("midway")

    out = nested(pt.dmatrix("rows"), pt.sin)
    before = printed(out)
    with pytest.raises(KeyError, match="midway"):
        pc.rewrite(out, half_done)
    assert printed(out) == before


def test_freezing_changes_no_gradient_unless_it_is_asked_to_merge():
    y = pt.dscalar("y")
    ratio = (pt.exp(2 * y) - 4) / (1 + pt.exp(2 * y))
    thawed = pc.thaw(frozen := pc.freeze([y], [ratio]))
    assert abs(function(thawed.inputs, pt.grad(thawed.outputs[0], thawed.inputs[0]))(250.0)) < 1e-12
    assert pc.inner_graph(pc.OpFromGraph([y], [ratio])) is frozen
    assert len(pc.freeze([y], [ratio], merge=True).nodes) < len(frozen.nodes)
