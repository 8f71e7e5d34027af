import os

import hypothesis
import pytest

os.environ.pop("PYTENSOR_COMPAT", None)

import pytensor_compat as pc
import pytensor_compat.ops  # For the tests that thaw through conversion, without the shim.

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _stock_pytensor():
    """Each test starts on stock PyTensor, where a failing rewrite is an error."""
    import pytensor

    with pytensor.config.change_flags(on_opt_error="raise", on_shape_error="raise"):
        yield
    pc.uninstall()


@pytest.fixture
def shim():
    pc.install()


@pytest.fixture
def folder(tmp_path):
    """A cache folder that does not exist yet."""
    return tmp_path / "cache"


@pytest.fixture
def register():
    """Adds a rewriter to the default modes for one test."""
    from pytensor.compile.mode import optdb

    def add(rewriter):
        optdb.register(
            "test_rewrite",
            rewriter,
            "fast_run",
            position=0.2,
            overwrite_existing="test_rewrite" in optdb._names,
        )

    yield add
    (rewriter,) = optdb.__db__.pop("test_rewrite")
    optdb._names.remove("test_rewrite")
    del optdb.__position__["test_rewrite"]
    for members in optdb.__db__.values():
        members.discard(rewriter)


@pytest.fixture(params=["stock", "ours"])
def side(request):
    """Runs a test on stock too, as its control."""
    if request.param == "ours":
        pc.install()
    return request.param


@pytest.fixture
def no_numba_nodes(monkeypatch):
    """A node that is left to Numba then fails its kernel."""
    from pytensor_compat.kernels.pieces import Library

    monkeypatch.delattr(Library, "node")
