"""When upstream changes, one feature turns off, one warning says so, and the program runs."""

import pkgutil
import sys
import warnings
from importlib import import_module

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.blockwise import Blockwise

import pytensor_compat as pc
from pytensor_compat.shim.patches import FEATURES
from pytensor_compat.shim.switch import states
from pytensor_compat.upstream import gates, versions
from pytensor_compat.upstream.gate import UpstreamWarning
from tests.support import PY, ROOT, function, run_code

GATES = list(dict.fromkeys(feature.gate for feature in FEATURES))


def program(mode=PY):
    x = pt.dvector("x")
    op = OpFromGraph([x], [pt.exp(x) * 2, x.sum()])
    assert_allclose(function([x], op(x)[0] + pt.eye(9).sum(), mode)([0.0]), [11])


def off():
    return {state.feature for state in states() if state.state == "off"}


def with_dependants(gate):
    return {gate.feature}.union(*map(with_dependants, gate.dependants))


@pytest.fixture
def told():
    """The text of each of our warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UpstreamWarning)
        yield lambda: [str(w.message) for w in caught if w.category is UpstreamWarning]


def test_on_a_tested_line_all_is_on_and_quiet(told):
    pc.install(late_folding=True)
    program()
    assert not off() and not told()
    assert GATES and {g for g in vars(gates).values() if isinstance(g, gates.Gate)} == set(GATES)


def test_installing_imports_neither_numba_nor_pymc():
    code = """
        import sys, pytensor_compat as pc
        pc.install(late_folding=True)
        print(sorted({"llvmlite", "numba", "nutpie", "pymc"} & set(sys.modules)))
    """
    assert run_code(code) == "[]"


@pytest.mark.parametrize(
    "gate, owner, name",
    [
        (gates.FROZEN_OPS, "pytensor.graph.replace", "truncated_graph_inputs"),
        (gates.BLOCKWISE_SHAPES, "pytensor.tensor.blockwise:Blockwise", "infer_shape"),
        (gates.BLOCKWISE_SHAPES, "pytensor.tensor.blockwise:Blockwise", "_create_node_gufunc"),
        (gates.EXACT_CONSTANTS, "pytensor.tensor.variable", "TensorConstantSignature"),
        (gates.RANDOM_BATCHES, "pytensor.graph.replace", "_vectorize_node"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_name_that_is_gone_turns_off_its_feature_alone(told, monkeypatch, gate, owner, name):
    states()  # All is imported, so that stock PyTensor itself does not miss the name.
    with monkeypatch.context() as patch:
        patch.delattr(pkgutil.resolve_name(owner), name)
        pc.install()
    program()
    (message,) = told()
    assert all(part in message for part in (gate.feature, name, f"pytensor {pytensor.__version__}"))
    assert off() == with_dependants(gate)
    assert bool(pc.explain()) == (gates.COMPILES.reason is None)


def test_a_feature_that_fails_half_way_leaves_no_patch(told, monkeypatch):
    before = dict(vars(Blockwise))
    monkeypatch.delattr(Blockwise, "perform")
    monkeypatch.delattr(pytensor.graph.Op, "perform")
    pc.install()
    assert vars(Blockwise)["infer_shape"] is before["infer_shape"] and len(told()) == 1


@pytest.mark.parametrize(
    "gate, module",
    [
        (gates.COMPILES, "shim.compiling"),
        (gates.C_LOOP_IMPORT, "fixes.c_loop_import"),
        (gates.LATE_FOLDING, "late_folding.passes"),
        (gates.RANDOM_GRADIENTS, "fixes.random_gradients"),
        (gates.UNUSED_OUTPUTS, "fixes.unused_outputs"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_module_that_cannot_be_imported_turns_off_its_feature(told, monkeypatch, gate, module):
    states()
    package, _, name = f"pytensor_compat.{module}".rpartition(".")
    monkeypatch.delattr(sys.modules[package], name)
    monkeypatch.setitem(sys.modules, f"{package}.{name}", None)
    pc.install(late_folding=True)
    program(), program()
    (message,) = told()
    assert gate.feature in message
    assert {g.feature for g in GATES if g.reason} == with_dependants(gate)


def test_without_a_name_of_numbas_stock_links_the_function(told, monkeypatch):
    states()
    with monkeypatch.context() as patch:
        patch.delattr("numba.core.environment.lookup_environment")
        pc.install()
        x = pt.dscalar("x")
        compiled = pytensor.function([x], x + 1, mode="NUMBA")
    assert compiled(1.0) == 2  # Afterwards: this Numba itself needs the name to read its cache.
    (message,) = told()
    assert all(part in message for part in ("'kernels'", "lookup_environment", "numba 0."))
    assert pc.explain() and off() == with_dependants(gates.KERNELS)


@pytest.mark.client
@pytest.mark.parametrize(
    "gate, module, name",
    [
        (gates.PYMC, "pymc.model.core", "ValueGradFunction"),
        (gates.NUTPIE, "nutpie.compile_pymc", "_make_c_logp_func"),
    ],
    ids=["pymc", "nutpie"],
)
def test_a_client_that_has_changed_keeps_its_own_steps(told, monkeypatch, gate, module, name):
    pm = pytest.importorskip("pymc")
    pytest.importorskip(module)
    with monkeypatch.context() as patch:
        patch.delattr(import_module(module), name)
        pc.install()
    with pm.Model() as model:
        pm.Normal("x")
    assert_allclose(model.compile_dlogp(mode=PY)({"x": 2.0}), [-2])
    (message,) = told()
    assert name in message and off() == with_dependants(gate)


def test_a_newer_release_is_mentioned_once():
    code = """
        import warnings, pytensor, pytensor_compat as pc
        pytensor.__version__ = "3.10.0+4.gabc"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            pc.install(), pc.uninstall(), pc.install()
        print([str(w.message)[:36] for w in caught if "newer" in str(w.message)])
    """
    assert run_code(code) == "['pytensor 3.10.0+4.gabc is newer than']"


def test_a_release_that_only_fixes_faults_is_not_mentioned(monkeypatch):
    major, minor, patch = versions.NEWEST["pytensor"].split(".")
    monkeypatch.setattr(pytensor, "__version__", f"{major}.{minor}.{int(patch) + 1}")
    assert not versions.untested()
    monkeypatch.setattr(pytensor, "__version__", f"{major}.{int(minor) + 1}.0")
    assert versions.untested()


def test_the_newest_tested_releases_are_those_of_the_newest_line():
    pins = (ROOT / f".ci/lines/{versions.NEWEST['pytensor']}.txt").read_text().split()
    assert {f"{name}=={version}" for name, version in versions.NEWEST.items()} <= set(pins)


def test_without_reuse_ops_are_frozen_and_fixed_but_nothing_is_remembered():
    from pytensor.link.numba.linker import NumbaLinker

    stock, x = dict(vars(NumbaLinker)), pt.dvector("x")
    pc.install()
    pc.install(reuse=False)
    weights = np.array([1.5, 2.5])
    op = OpFromGraph([x], [x * pt.constant(weights), pt.exp(x)])
    weights[:] = 0
    for _ in range(2):
        compiled = function([x], op(x)[0])
        assert_allclose(compiled([2.0, 2.0]), [3, 5])
    assert all(len(node.outputs) == 1 for node in compiled.compiled.maker.fgraph.apply_nodes)
    assert pc.cache_info().hits == pc.cache_info().misses == 0
    assert dict(vars(NumbaLinker)) == stock
