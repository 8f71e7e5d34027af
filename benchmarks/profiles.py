"""A profile's total beside nutpie's own callback: `python -m benchmarks.profiles glm survey`."""

import sys

import pytensor_compat as pc
from benchmarks.callbacks import Callback, builder, per_call
from benchmarks.measuring import heading

if __name__ == "__main__":
    heading("One gradient: the sum of a profile's rows, the callback, and their ratio")
    for name in sys.argv[1:]:
        model = builder(name)()
        callback = Callback(model, "ours")
        turns = [(pc.profile(model).seconds, per_call({name: callback})[name]) for _ in range(2)]
        rows, call = map(min, zip(*turns, strict=True))
        print(f"{name:28}{rows * 1e6:10.1f} µs{call * 1e6:10.1f} µs{rows / call:7.2f}", flush=True)
