"""20 data sets on two Dask workers, beside stock: `python -m benchmarks.cluster`."""

import tempfile

import numpy as np

from benchmarks.measuring import children_seconds, heading, in_new_process

if __name__ == "__main__":
    heading("One model, 20 data sets, two workers")
    results = {}
    for side, flags in (("stock", ["--stock"]), ("ours", [])):
        with tempfile.TemporaryDirectory() as empty:
            environment = {"PYTENSOR_FLAGS": f"base_compiledir={empty}"}
            used = children_seconds()
            results[side] = in_new_process("examples.many_data_sets", *flags, env=environment)
            results[side]["cpu"] = children_seconds() - used
    stock, ours = results.values()
    np.testing.assert_allclose(ours["slopes"], stock["slopes"], atol=0.02)
    print(f"wall time from empty caches: stock {stock['seconds']} s, ours {ours['seconds']} s")
    print(f"{stock['seconds'] / ours['seconds']:.1f} times faster")
    print(f"CPU time of all processes: stock {stock['cpu']:.0f} s, ours {ours['cpu']:.0f} s")
