import shutil
from xml.etree import ElementTree

import pytensor.tensor as pt
import pytest

import pytensor_compat as pc


def texts(svg):
    tree = ElementTree.fromstring(svg.encode())
    assert not [element for element in tree.iter() if element.tag.endswith("script")]
    return [element.text for element in tree.iter() if element.tag.endswith("text")]


@pytest.fixture
def graphviz():
    pytest.importorskip("graphviz")
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz's dot")


def test_repr_lists_the_nodes():
    x = pt.dvector("x")
    frozen = pc.freeze([x], [pt.exp(x) + x])
    assert repr(frozen).splitlines() == [
        f"FrozenFunctionGraph {frozen.digest[:12]}(i0: Vector(float64, shape=(?,)))",
        "  v0 = Exp(i0)",
        "  v1 = Add(v0, i0)",
        "  return v1",
    ]


def test_a_long_graph_is_abridged_and_not_drawn_unasked():
    x = out = pt.dscalar("x")
    for _ in range(1000):
        out = pt.sin(out)
    frozen = pc.freeze([x], [out])
    assert "970 more nodes" in repr(frozen) and frozen._repr_svg_() is None


def test_the_picture_shows_nesting_and_sharing(graphviz):
    x = pt.dvector("x")
    inner = pc.OpFromGraph([x], [pt.cos(x)])
    before, after = (pc.freeze([x], [outer(inner(x))]) for outer in (pt.exp, pt.log))
    assert f"inner graph {pc.inner_graph(inner).digest[:12]}" in texts(after._repr_svg_())
    new = [line for line in after.to_graphviz(before).source.splitlines() if "#ffcf8f" in line]
    assert len(new) == 1 and "Log" in new[0]


@pytest.mark.parametrize("name", ['"><script>', "<b>x</b>", r"a\N&lt;"])
def test_users_text_stays_text(graphviz, name):
    from pytensor.raise_op import Assert

    x = pt.dscalar(name)
    svg = pc.freeze([x], [Assert(name)(x, x > 0)])._repr_svg_()
    assert any(name in text for text in texts(svg))
