"""Up to fusion, a model's graph is stock's: with its constants, its lengths and its sharing."""

import pytensor
import pytest
from pytensor.compile.mode import get_mode

import pytensor_compat as pc
from tests.parameters import cut
from tests.support import quick

pytest.importorskip("pymc")
pytestmark = pytest.mark.client

from benchmarks import inner_loops_models, likelihood_models, modelling_loop_models  # noqa: E402
from benchmarks.models import MODELS, OTHERS  # noqa: E402

BUILDERS = {
    **MODELS,
    **OTHERS,
    **{name: build for name, (build, _) in inner_loops_models.MODELS.items()},
    **{n: lambda n=n: likelihood_models.model_of(n, 100) for n in likelihood_models.LIKELIHOODS},
    **{n: lambda n=n: getattr(modelling_loop_models, n)(5) for n in ("wages", "visits", "votes")},
}


def at_the_cut(build):
    model, recorder = build(), cut.Recorder()
    mode = recorder.added_to(get_mode("NUMBA"))
    graph = pytensor.graph.FunctionGraph(outputs=[model.logp(), model.dlogp()])
    mode.optimizer.rewrite(graph)
    return recorder.digests[graph]


@pytest.mark.parametrize("name", quick(BUILDERS, "hierarchical_regression", "GARCH"))
def test_the_graph_at_the_cut_is_stocks(name):
    if name == "statespace":
        pytest.importorskip("pymc_extras")
    with pytensor.config.change_flags(cxx="", on_opt_error="warn", on_shape_error="warn"):
        stock = at_the_cut(BUILDERS[name])
        with pc.installed():
            assert at_the_cut(BUILDERS[name]) == stock
