import os

import hypothesis
import pytest

os.environ.pop("PYTENSOR_COMPAT", None)

import pytensor_compat as pc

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
