import copy
import os
import pickle
import sys
from importlib import import_module

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode, optdb
from pytensor.tensor.blockwise import Blockwise

import pytensor_compat as pc
from frozen_graph import FrozenGraphError
from tests.support import function, loop, printed, run_code


def state():
    """Every function, property and dispatch entry in PyTensor's modules and classes."""
    found = {"rewrites": set(optdb._names), "finders": list(sys.meta_path)}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("pytensor", "pymc", "nutpie"):
            for key, value in vars(module).items():
                if isinstance(value, type):
                    own = {k: v for k, v in vars(value).items() if hasattr(v, "__get__")}
                    found[name, key] = {k: id(v) for k, v in own.items()}
                elif callable(value):
                    found[name, key] = (
                        id(value),
                        dict(vars(value).get("registry", {}))
                        if hasattr(value, "__dict__")
                        else None,
                    )
    return found


def is_frozen(op):
    try:
        op.fgraph.outputs[0].owner.op = op.fgraph.outputs[0].owner.op
    except FrozenGraphError:
        return True
    return False


def example():
    v = pt.dvector("v")
    return OpFromGraph([v], [pt.exp(v).cumsum() * 2 + 1])


def test_uninstall_restores_everything():
    for module in ("pytensor.link.jax.dispatch", "pytensor.link.numba.dispatch"):
        import_module(module)
    before = state()
    pc.install()
    pc.install(late_folding=True)
    assert state() != before
    pc.uninstall()
    after = state()
    assert {key: after[key] for key in before} == before
    assert "PYTENSOR_COMPAT" not in os.environ
    pc.uninstall()


def test_blocks_nest_and_restore_their_options():
    with pc.installed(verify=True):
        with pytest.raises(KeyError), pc.installed(late_folding=True):
            assert os.environ["PYTENSOR_COMPAT"] == "--late-folding"
            raise KeyError
        assert is_frozen(example()) and os.environ["PYTENSOR_COMPAT"] == "--verify"
    assert not is_frozen(example())


def check_batched(op):
    rows, value = pt.dmatrix("rows"), np.array([[0.0, 1.0]])
    out = Blockwise(op, signature="(n)->(n)")(rows)
    assert_allclose(function([rows], out, "NUMBA")(value), np.exp(value).cumsum(1) * 2 + 1)


def test_ops_built_before_are_covered():
    op = example()
    before = printed(op(pt.dvector("x")))
    with pc.installed():
        check_batched(op)
        assert is_frozen(op) and op == example() and printed(op(pt.dvector("x"))) == before


def test_ops_and_functions_outlive_the_shim():
    x = pt.dvector("x")
    with pc.installed():
        op, out = example(), loop(pt.exp, sequences=[x])
        compiled = function([x], op(x) + out)
        assert is_frozen(op)
    check_batched(op)
    assert_allclose(compiled([0.0]), [4])
    assert_allclose(function([x], [out, pt.grad(out.sum(), x)])([0.0]), [[1], [1]])
    for old, stock in ((op, example()), (out.owner.op, loop(pt.exp, sequences=[x]).owner.op)):
        assert (copy.copy(old) in {old}) == (copy.copy(stock) in {stock})
        assert old not in {OpFromGraph([x], [pt.sin(x)]), loop(pt.sin, sequences=[x]).owner.op}
    assert copy.copy(out.owner.op) in {out.owner.op}
    assert_allclose(function([x], pickle.loads(pickle.dumps(example()))(x))([0.0]), [3])


def test_what_was_pickled_under_the_shim_opens_without_it():
    x = pt.dvector("x")
    with pc.installed():
        content = pickle.dumps((x, example()(x) + loop(pt.exp, sequences=[x])))
    x, out = pickle.loads(content)
    assert type(out.owner.inputs[0].owner.op) is OpFromGraph
    assert_allclose(function([x], out)([0.0]), [4])


def test_subclasses_defined_under_the_shim_are_covered_and_then_released():
    a = pt.dscalar("a")
    with pc.installed():

        class Later(OpFromGraph):
            __props__ = ()

        assert Later([a], [a + 1]) == Later([a], [a + 1]) != Later([a], [a + 2])
    assert Later([a], [a + 1]) == Later([a], [a + 2])  # As on stock.


@pytest.mark.parametrize("options", [{"cache": 3}, {"cache": ""}, {"verify": "no"}])
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        pc.install(**options)
    assert not is_frozen(example())


def test_a_backend_that_is_imported_later_is_covered():
    code = """
        import sys, pytensor_compat as pc
        pc.install()
        assert "pytensor.link.numba.dispatch" not in sys.modules
        from tests.shim.test_switch import *
        op = example()
        check_batched(op)
        print(len(op.fgraph.apply_nodes) == len(example().fgraph.apply_nodes))
    """
    assert run_code(code) == "True"


def test_the_jax_route_that_pymc_takes(shim):
    from pytensor.link.jax.dispatch import jax_funcify

    x, op = pt.dvector("x"), example()
    fgraph = pytensor.graph.FunctionGraph([x], [op(x)])
    pytensor.compile.mode.JAX.optimizer.rewrite(fgraph)
    assert_allclose(jax_funcify(fgraph)(np.zeros(1)), [[3]])
    assert op == example()


def test_a_compiled_loop_still_runs_after_uninstall():
    x, mode = pt.dscalar("x"), Mode("cvm", "fast_run").including("local_remove_all_assert")
    with pc.installed():
        steps = loop(pt.cos, outputs_info=[x], n_steps=2, mode=mode)
        run = pytensor.function([x], steps, mode=mode)
    assert_allclose(run(0.0), [1, np.cos(1)])
