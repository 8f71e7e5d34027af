import pytest
from pytensor.compile.mode import optdb


@pytest.fixture
def register():
    """Adds a rewriter to the default modes for one test."""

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
