import numpy as np
import pytensor.tensor as pt
import pytest

import pytensor_compat as pc
from pytensor_compat.options import Options, installed_options
from tests.support import function, last_steps

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.client


def build():
    x = pt.dvector("x")
    op = pc.OpFromGraph([x], [pt.diag(x).sum(0) * np.array([2.0, 3.0])])
    return op, pc.freeze([x], [op(x)])


def arrives_interned(op, frozen):
    own_op, own = build()
    return frozen is own and op == own_op and pc.inner_graph(op) is pc.inner_graph(own_op), frozen


def compile_on_worker(op):
    x = pt.dvector("x")
    return function([x], op(x), "NUMBA")([1.0, 1.0]).tolist(), last_steps()["kernel"].outcome


def test_graphs_cross_a_cluster_whose_workers_share_a_cache(folder):
    from pytensor_compat.dask import ShimPlugin

    op, frozen = build()
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        client.register_plugin(ShimPlugin(cache=folder))
        results = []
        for worker in client.scheduler_info()["workers"]:
            here = {"workers": [worker], "pure": False}
            interned, returned = client.submit(arrives_interned, op, frozen, **here).result()
            assert interned and returned is frozen
            results.append(client.submit(compile_on_worker, op, **here).result())
    assert results == [([2, 3], "miss"), ([2, 3], "disk hit")]


def in_this_process():
    return distributed.LocalCluster(
        n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    )


@pytest.mark.parametrize("user_installs", [None, "before", "after"])
def test_a_closing_worker_leaves_the_shim_to_the_others_and_to_the_user(user_installs):
    from pytensor_compat.dask import ShimPlugin

    if user_installs == "before":
        pc.install(late_folding=True)
    with in_this_process() as cluster, distributed.Client(cluster) as client:
        client.register_plugin(ShimPlugin())
        if user_installs == "after":
            pc.install(late_folding=True)
        cluster.sync(cluster.workers[0].close)
        assert pc.is_installed()
    assert installed_options() == (Options(late_folding=True) if user_installs else None)


def test_the_home_folder_is_the_workers(monkeypatch, tmp_path):
    from pytensor_compat.dask import ShimPlugin

    plugin = ShimPlugin(cache="~/c")
    monkeypatch.setenv("HOME", str(tmp_path))
    with in_this_process() as cluster, distributed.Client(cluster) as client:
        client.register_plugin(plugin)
        assert installed_options().cache == str(tmp_path / "c")
