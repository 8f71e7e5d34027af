import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

import pytensor_compat as pc
from tests.support import VALUES, build, draw, function, printed, recipes, vectors


def test_what_does_not_depend_on_the_change_keeps_its_identity():
    a, b, c = pt.dmatrices("abc")
    a2, b2 = a * 2, b * 2
    d = (a2**2 + b2**2).flatten()
    before = printed(d)
    held = set(ancestors([pc.graph_substitute(d, {b: c})]))
    assert a2 in held and c in held and not held & {b2, b, d} and printed(d) == before
    independent = pc.independent_apply_nodes_between([b], [d])
    assert {a, a2} <= set(independent) <= held
    assert pc.is_in_ancestors(d, [b2]) and pc.is_in_ancestors(d, d)
    assert not pc.is_in_ancestors(a2, [b, d])


@given(recipes)
def test_it_agrees_with_a_full_clone_and_shares_every_independent_node(recipe):
    x, y = vectors()
    out, new = build(recipe, x, y) + x, pt.cos(x) * y
    ours = pc.graph_substitute(out, {x: new})
    assert_allclose(*function([x, y], [ours, clone_replace(out, {x: new})])(*VALUES))
    independent = {v for v in ancestors([out]) if x not in set(ancestors([v]))}
    assert independent == set(pc.independent_apply_nodes_between([x], [out]))
    assert independent <= set(ancestors([ours]))


def test_replacements_are_simultaneous_and_lists_give_lists():
    a, b = pt.dscalars("ab")
    assert function([a, b], pc.graph_substitute([a - b, a], {a: b, b: a}))(5.0, 3.0) == [-2, 3]


def test_a_random_variable_upstream_is_still_an_input_and_is_drawn_once():
    noise, a, b = draw(pytensor.shared(np.random.default_rng(0)))[1], *pt.dscalars("ab")
    out = pc.graph_substitute(noise + a, {a: b})
    assert function([noise, b], out)(1.0, 2.0) == 3
    assert function([b], out - noise)(2.0) == pytest.approx(2)


@pytest.mark.parametrize("length", [5, None])
def test_static_shapes_follow(length):
    x, new = pt.dvector("x", shape=(3,)), pt.dvector("new", shape=(length,))
    outs = pc.graph_substitute([pt.exp(x), pt.diag(x), pc.OpFromGraph([x], [x * 2])(x)], {x: new})
    assert outs[0].type.shape == outs[2].type.shape == (length,)
    assert_allclose(function([new], outs[1])(np.ones(5)), np.eye(5))


def test_other_outputs_of_a_node_are_kept():
    x, new = pt.dvector("x"), pt.dvector("new")
    first, second = pt.split(x, [1, 1], n_splits=2)
    assert second in pc.graph_substitute(first + second, {first: first.type()}).owner.inputs
    assert pc.graph_substitute([x], {x: new}) == [new]


def test_a_deep_graph():
    a = out = pt.dscalar("a")
    for _ in range(5000):
        out = -out
    assert pc.is_in_ancestors(pc.graph_substitute(out, {a: (b := pt.dscalar())}), b)


def test_bad_input_names_the_variable():
    x, absent = pt.dvector("x"), pt.dvector("absent")
    for wrong in (pt.dmatrix(), pt.fvector(), 3):
        with pytest.raises(TypeError, match="cannot replace 'x'"):
            pc.graph_substitute(x + 1, {x: wrong})
    with pytest.raises(ValueError, match="'absent': not in the graph"):
        pc.graph_substitute(x + 1, {absent: x})
