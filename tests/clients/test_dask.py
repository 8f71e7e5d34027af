import numpy as np
import pytensor.tensor as pt
import pytest

import pytensor_compat as pc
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
    return function([x], op(x))([1.0, 1.0]).tolist(), last_steps()["rewriting"].outcome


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
