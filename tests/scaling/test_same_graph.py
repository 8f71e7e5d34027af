"""With and without ``scaling``, a model's functions are the same: at the cut, and at the end."""

import pytensor
import pytest
from pytensor.compile.mode import get_mode

import pytensor_compat as pc
from pytensor_compat.shim.patches import FEATURES
from tests.parameters.cut import Recorder
from tests.support import PY, quick

pm = pytest.importorskip("pymc")
pytestmark = pytest.mark.client

from benchmarks import heavy_models  # noqa: E402
from tests.parameters.test_cut import BUILDERS  # noqa: E402

SCALING = [feature.gate for feature in FEATURES if feature.gate.feature.startswith("scaling: ")]
MODELS = {
    **BUILDERS,
    "many_variables": lambda: heavy_models.many_variables(4),
    "panel": lambda: heavy_models.panel(2),
}


def digests(build, closed):
    """For the gradient and for draws from the prior. Python's passes include the in-place ones."""
    for gate in closed:
        gate.reason = "turned off by a test"
    with pc.installed():
        model, recorder = build(), Recorder()
        mode = recorder.added_to(get_mode(PY))
        with pytensor.config.change_flags(mode=PY):
            functions = [
                pm.compile(model.value_vars, [model.logp(), model.dlogp()], mode=mode),
                pm.compile([], model.free_RVs[:12], mode=mode, random_seed=0),
            ]
        graphs = [function.maker.fgraph for function in functions]
        return [(recorder.digests[g], pc.freeze(g.inputs, g.outputs).digest) for g in graphs]


@pytest.mark.parametrize("name", quick(MODELS, "many_variables", "panel"))
def test_the_graphs_are_the_same(name):
    if name == "statespace":
        pytest.importorskip("pymc_extras")
    with pytensor.config.change_flags(cxx="", on_opt_error="warn", on_shape_error="warn"):
        assert digests(MODELS[name], ()) == digests(MODELS[name], SCALING)
