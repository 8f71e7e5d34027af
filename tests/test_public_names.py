"""A program that uses every public name of the first release. It must run without an edit."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import node_rewriter
from pytensor.tensor.elemwise import Elemwise

import frozen_graph
import pytensor_compat as pc
from pytensor_compat import *  # noqa: F403
from tests.support import function, loop, python

NAMES = """Blockwise OpFromGraph Scan cache_info explain freeze graph_substitute inner_graph install
independent_apply_nodes_between installed is_in_ancestors rewrite thaw uninstall""".split()


def test_the_names():
    assert set(NAMES) <= set(pc.__all__) & set(dir(pc)) & set(globals())
    errors = {"FormatVersionError", "FrozenGraphError"}
    assert {"FrozenFunctionGraph", *errors} <= set(frozen_graph.__all__)


def test_graphs_ops_and_editing():
    x, y = pt.dvector("x"), pt.dvector("y")
    frozen = pc.freeze(inputs=[x], outputs=[pt.exp(x) + 1])
    assert pickle.loads(pickle.dumps(frozen)) is frozen and frozen.portable
    assert len(frozen.digest) == 64 and frozen.nodes[-1].outputs == frozen.outputs
    assert frozen.replace({frozen.outputs[0]: frozen.inputs[0]}) is pc.freeze([x], [x])
    thawed = pc.thaw(frozen=frozen)
    op = pc.OpFromGraph(thawed.inputs, thawed.outputs, inline=False)
    assert pc.inner_graph(op=pc.Blockwise(op, signature="(n)->(n)")) is frozen
    with pytest.raises(frozen_graph.FrozenGraphError):
        op.fgraph.outputs = []
    stock = loop(pt.sin, sequences=[x]).owner.op
    step = pc.thaw(pc.inner_graph(stock))
    assert pc.inner_graph(pc.Scan(step.inputs, step.outputs, stock.info)) is pc.inner_graph(stock)

    kept = x * 2
    new = pc.graph_substitute(outputs=kept + y, replace={y: op(x)})
    assert pc.is_in_ancestors(variable=new, candidates=[kept])
    assert kept in pc.independent_apply_nodes_between(inputs=[y], outputs=[kept + y])

    @node_rewriter([Elemwise])
    def no_exp(fgraph, node):
        return node.inputs if node.op == pt.exp else None

    assert function([x], pc.rewrite(outputs=new, rewriter=no_exp))([2.0]) == 7


def test_the_shim_and_its_reports(folder):
    def compile_one():
        x = pt.dvector("x")
        assert pytensor.function([x], np.pi * pt.tanh(x), mode="NUMBA")([0.0]) == 0

    with pc.installed(folder, False, False):
        compile_one()
    pc.install(cache=folder, late_folding=False, verify=False)
    compile_one()
    info = pc.cache_info()
    assert (info.hits, info.disk_hits, info.misses, info.bypasses) == (1, 1, 0, 0)
    (record,) = pc.explain()
    (step,) = record.steps
    assert (step.stage, step.outcome, step.reason) == ("kernel", "disk hit", "")
    assert "x" in record.title and record.reused and record.seconds["rewriting"] >= 0
    assert str(pc.explain())
    pc.uninstall()


def test_the_flags(folder, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import pytensor.tensor as pt; print(pt.exp(0.0).eval(mode='FAST_COMPILE'))")
    flags = ["--cache", "--cache-dir", folder, "--late-folding", "--verify", "--explain"]
    assert python("-m", "pytensor_compat", "run", *flags, script).stdout == "1.0\n"
    own = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}  # Clearing empties that too.
    for command in ("info", "clear"):
        python("-m", "pytensor_compat", "cache", command, "--cache-dir", folder, env=own)
