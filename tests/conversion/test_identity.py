import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from hypothesis import given
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.elemwise import Elemwise

import pytensor_compat as pc
from frozen_graph import FrozenFunctionGraph
from pytensor_compat.upstream import lines
from tests.support import PY, VALUES, build, draw, function, loop, recipes, run_code, vectors

OVERRIDE = "pullback" if lines.PULLBACK == "pullback" else "lop_overrides"


def frozen_recipe(recipe):
    x, y = vectors()
    return pc.freeze([x, y], [build(recipe, x, y)])


def value_of(frozen, *values):
    fgraph = pc.thaw(frozen)
    return function(fgraph.inputs, fgraph.outputs)(*values)


@given(recipes)
def test_thaw_then_freeze_gives_the_same_object(recipe):
    frozen = frozen_recipe(recipe)
    fgraph = pc.thaw(frozen)
    assert pc.freeze(fgraph.inputs, fgraph.outputs) is frozen
    assert frozen_recipe(recipe) is frozen
    assert pickle.loads(pickle.dumps(frozen)) is frozen


@given(recipes, recipes)
def test_graphs_that_compute_different_things_never_share_a_digest(first, second):
    x, y = vectors()
    a, b = function([x, y], [build(first, x, y), build(second, x, y)])(*VALUES)
    assert np.allclose(a, b) or frozen_recipe(first).digest != frozen_recipe(second).digest
    np.testing.assert_allclose(value_of(frozen_recipe(first), *VALUES)[0], a)


def test_names_and_tags_do_not_count_nor_does_sharing_once_merged():
    a, b = pt.dvector("a"), pt.dvector("b")
    once = pt.sin(a)
    once.name, once.tag.note = "mine", 1
    assert pc.freeze([a], [once * once]) is pc.freeze([b], [pt.sin(b) * pt.sin(b)], merge=True)
    thawed = pc.thaw(pc.freeze([a], [once]))
    assert thawed.outputs[0].name is None and not hasattr(thawed.outputs[0].tag, "note")


def nan_with(payload):
    return np.array(0x7FF8000000000000 | payload, dtype="uint64").view("float64")


def hinted(x):
    out = pt.outer(x, x)
    out.tag.lower_triangular = True
    return out


def ofg(x, **options):
    return OpFromGraph([x], [x * 2], **options)(x)


def scaled(factor):
    return {OVERRIDE: lambda inputs, outputs, grads: [grads[0] * factor]}


class Scale(Op):
    __props__ = ()  # Wrong, but stock forgives it.

    def __init__(self, factor):
        self.factor = factor

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * self.factor


def fused(x, zero):
    a = ps.float64()
    return Elemwise(ps.Composite([a], [ps.arctan2(ps.constant(np.float64(zero)), a)]))(x)


PAIRS = {
    "signed zero": lambda x, i: x + np.float64([0.0, -0.0][i]),
    "NaN payload": lambda x, i: x + nan_with(i),
    "dtype": lambda x, i: x + np.zeros(2, ["int64", "float64"][i]),
    "shape": lambda x, i: x + np.zeros([(1, 2), (2, 1)][i]),
    "hint": lambda x, i: hinted(x) if i else pt.outer(x, x),
    "inline": lambda x, i: ofg(x, inline=bool(i)),
    "pattern": lambda x, i: ofg(x, connection_pattern=[[bool(i)]]),
    "override": lambda x, i: ofg(x, **scaled(i + 2.0)),
    "destroy map": lambda x, i: ofg(x, destroy_map={0: [0]} if i else None),
    "scan mode": lambda x, i: loop(pt.sin, sequences=[x], mode=[PY, PY.excluding("fusion")][i]),
    "truncation": lambda x, i: loop(pt.sin, sequences=[x], truncate_gradient=i + 1),
    "state beyond props": lambda x, i: Scale(i + 2)(x),
    "composite": lambda x, i: fused(x, [0.0, -0.0][i]),
}


@pytest.mark.parametrize("make", PAIRS.values(), ids=PAIRS)
def test_all_that_changes_a_value_or_gradient_counts(make, shim):
    x = pt.dvector("x")
    first, second, again = (pc.freeze([x], [make(x, i)]) for i in (0, 1, 0))
    assert first is again and first.digest != second.digest


def test_using_an_op_does_not_change_its_digest(shim):
    x = pt.dvector("x")
    outs = [ofg(x, **scaled(3.0)), loop(pt.sin, sequences=[x]), pt.diag(x)]
    before = pc.freeze([x], outs)
    function([x], [*outs, pt.grad(sum(out.sum() for out in outs), x)])([1.0, 2.0])
    assert pc.freeze([x], outs) is before


def test_changing_a_users_op_later_does_not_reach_other_graphs():
    x, op = pt.dvector("x"), Scale(7)
    frozen = pc.freeze([x], [op(x)])
    op.factor = 8
    assert value_of(pc.freeze([x], [Scale(7)(x)]), [1.0])[0] == 7
    assert pc.freeze([x], [op(x)]) is not frozen


class Unnamed(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0]


def test_an_op_with_no_canonical_form_freezes_by_identity():
    x, op = pt.dvector("x"), Unnamed()
    frozen = pc.freeze([x], [op(x)])
    assert frozen is pc.freeze([x], [op(x)]) and frozen is not pc.freeze([x], [Unnamed()(x)])
    assert not frozen.portable and pickle.loads(pickle.dumps(frozen)) is frozen
    assert pc.freeze([x], [Scale(2)(x)]).portable


def test_a_redefined_class_is_another_op():
    code = """
        import pytensor.tensor as pt, pytensor_compat as pc
        from tests.conversion.test_identity import Scale
        x, graphs = pt.dvector(), []
        for _ in range(2):
            class Mine(Scale): pass
            graphs.append(pc.freeze([x], [Mine(2)(x)]))
        print(type(pc.thaw(graphs[1]).outputs[0].owner.op) is Mine)
    """
    assert run_code(code) == "True"


def test_generators_stay_apart():
    first, second = (pytensor.shared(np.random.default_rng(0)) for _ in range(2))
    assert len(pc.freeze([first, second], [draw(first)[1], draw(second)[1]]).nodes) == 2


def test_constants_are_copied_and_cannot_be_written():
    x, weights = pt.dvector("x"), np.array([1.25, 2.75])
    frozen = pc.freeze([x], [x * pt.constant(weights)])
    weights[:] = 0
    data = pc.thaw(frozen).outputs[0].owner.inputs[1].data
    assert data.tolist() == [1.25, 2.75]
    with pytest.raises(ValueError, match="WRITEABLE"):
        data.setflags(write=True)


def test_in_place_graphs_keep_their_duplicates_and_their_order():
    x = pt.dvector("x")
    add = Elemwise(ps.add, inplace_pattern={0: 0})
    first, second = pt.exp(x), pt.exp(x)
    frozen = pc.freeze([x], [add(first, x), add(second, x * np.e / x), first * 1])
    fgraph = pc.thaw(frozen)
    assert pc.freeze(fgraph.inputs, fgraph.outputs) is frozen
    assert str(frozen.nodes[-1].op) != "Mul"
    run = function(fgraph.inputs, fgraph.outputs, Mode("py", None), accept_inplace=True)
    np.testing.assert_allclose(run([1.0]), [[np.e + 1], [2 * np.e], [np.e]])


def test_a_chain_of_30000_nodes_freezes_pickles_and_thaws():
    x = out = pt.dscalar("x")
    for _ in range(30_000):
        out = Apply(pt.sin, [out], [x.type.make_variable()]).outputs[0]
    content = pickle.dumps(pc.freeze([x], [out]))
    fgraph = pc.thaw(pickle.loads(content))
    assert type(fgraph) is FunctionGraph and len(fgraph.apply_nodes) == 30_000


def nested_example():
    x, y = vectors()
    return pc.freeze([x, y], [build(("blockwise", ("scan", ("data", 0), ("x",)), ("y",)), x, y)])


def test_the_digest_is_the_same_in_every_process():
    code = "from tests.conversion.test_identity import *; print(nested_example().digest)"
    assert run_code(code, env={"PYTHONHASHSEED": "7"}) == nested_example().digest


def test_format_1_still_opens():
    """`python -m tests.conversion.stored` wrote one file for each line. Never edit them."""
    file = Path(__file__).with_name("stored") / f"format-1-pytensor-{lines.VERSION}.pickle"
    if not file.exists():
        pytest.skip("no pickle was stored with this PyTensor")
    frozen, *ops = pickle.loads(file.read_bytes())
    x = pt.dvector("x")
    expected = np.cumsum(np.diag([2.0, 6.0]).sum(0))
    results = [value_of(frozen, [1.0, 2.0])[0], *function([x], [op(x) for op in ops])([1.0, 2.0])]
    np.testing.assert_allclose(results, [expected] * 3)
    assert all(pc.inner_graph(op) is frozen for op in ops)


def stored_parts():
    file = Path(__file__).with_name("stored") / f"format-1-pytensor-{lines.VERSION}-parts.pickle"
    return file, {
        name: pickle.loads(part) for name, part in pickle.loads(file.read_bytes()).items()
    }


def test_a_stored_graph_has_the_same_digest_when_it_is_frozen_again():
    stored = stored_parts()[1]["many kinds"]
    with pc.installed():
        for graph in stored.nested():
            thawed = pc.thaw(graph)
            assert pc.freeze(thawed.inputs, thawed.outputs) is graph


def test_views_nodes_variants_and_tokens_of_format_1_still_open():
    (file, parts), x = stored_parts(), pt.dvector("x")
    graph = FrozenFunctionGraph(pc.freeze([x], []).inputs, [parts["node"]])
    assert value_of(graph, [1.0, 2.0])[0].tolist() == [2, 8]
    assert function([x], parts["variant"](x))([1.0, 2.0]).tolist() == [[1, 0], [0, 2]]
    assert pc.thaw(parts["token"]).outputs[0].data == Fraction(1, 3)
    code = """
        import pickle, sys
        view = pickle.loads(pickle.load(open(sys.argv[1], "rb"))["view"])
        print(sorted({type(node.op).__name__ for node in view.apply_nodes} & {"AllocDiag", "Scan"}))
    """
    assert run_code(code, file) == "['AllocDiag', 'Scan']"


def test_inner_graph_looks_through_blockwise():
    x = pt.dvector("x")
    op = OpFromGraph([x], [pt.exp(x)])
    expected = pc.freeze([x], [pt.exp(x)])
    assert pc.inner_graph(op) is expected
    assert pc.inner_graph(pc.Blockwise(op, signature="(n)->(n)")) is expected
    assert pc.inner_graph(pt.exp(x).owner.op) is None


def test_bad_input_is_named():
    x, other, state = pt.dvector("x"), pt.dvector("other"), pytensor.shared(1.0, name="state")
    with pytest.raises(ValueError, match="variable 'other'"):
        pc.freeze([x], [x + other])
    with pytest.raises(ValueError, match="shared variable 'state'"):
        pc.freeze([x], [x + state])
    with pytest.raises(ValueError, match="'x' is repeated"):
        pc.freeze([x, x], [x])
    with pytest.raises(TypeError, match=r"outputs\[1\] must be a PyTensor variable, not the int"):
        pc.freeze([x], [x, 3])
    with pytest.raises(TypeError, match="not a builtins"):
        pc.thaw(3)
    with pytest.raises(TypeError, match=r"variable\.owner\.op"):
        pc.inner_graph(x)


def test_ops_whose_state_is_in_slots_stay_apart():
    # In a new process: importing xtensor registers rewrites.
    code = """
        import pytensor_compat as pc
        from pytensor.xtensor import xtensor
        x = xtensor("x", dims=("t",), shape=(3,))
        print(pc.freeze([x], [x.min("t")]) is pc.freeze([x], [x.max("t")]))
    """
    assert run_code(code) == "False"


class SlottedComposite(ps.Composite):
    __slots__ = ("factor",)


def test_a_scalar_op_is_rebuilt_with_its_slots():
    a, x = ps.float64(), pt.dvector("x")
    scalar_op = SlottedComposite([a], [ps.exp(a) + a])
    scalar_op.factor = 3
    content = pickle.dumps(pc.freeze([x], [Elemwise(scalar_op)(x)]))
    code = """
        import pickle, sys, pytensor_compat as pc
        frozen = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(pc.thaw(frozen).outputs[0].owner.op.scalar_op.factor)
    """
    assert run_code(code, content.hex()) == "3"
