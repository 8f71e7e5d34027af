"""An installed copy of this library never runs the machine code of another."""

import shutil

from tests.support import ROOT, run_code

CODE = """
    import sys, pytensor, pytensor.tensor as pt, pytensor_compat as pc
    assert "site-packages" in pc.__file__
    pc.install(cache=sys.argv[1])
    x = pt.dscalar()
    assert pytensor.function([x], -x, mode="NUMBA")(1.0) == -1
    print(pc.cache_info().hits, pc.cache_info().piece_hits)
"""


def test_other_source_under_the_same_version_compiles_anew(tmp_path, folder):
    site = tmp_path / "site-packages"
    for package in ("frozen_graph", "pytensor_compat"):
        shutil.copytree(ROOT / package, site / package)
    own = {"PYTHONPATH": str(site), "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}

    def hits():
        return run_code(CODE, folder, env=own, cwd=tmp_path)

    assert [hits(), hits()] == ["0 0", "1 0"]
    with (site / "pytensor_compat" / "kernels" / "emitter.py").open("a") as file:
        file.write("# A later commit.\n")
    assert hits() == "0 0"
