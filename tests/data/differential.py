"""Compare functions on prepared data with the graph as it was written, on all of its rows.

    python -m tests.data.differential --seed 0 --count 5000

Shared data are tried as fixed, as a sampler's copies are, and then changed. Python judges first,
without rewriting, and stock's Numba code is asked where that differs. The status is 1 on a fault.
"""

import argparse
import contextlib
import sys
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import pytensor
from pytensor.compile.mode import Mode

import pytensor_compat as pc
from pytensor_compat.kernels import linking
from pytensor_compat.kernels.data import costs, preparing
from tests.data import tables
from tests.support import function

FAULT = "FAULT"


def agree(ours, right, tolerance):
    def same(a, b):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        scale = 1 + np.abs(b[np.isfinite(b)].astype(float)).max(initial=0)
        return np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)

    return all(same(np.asarray(a), np.asarray(b)) for a, b in zip(ours, right, strict=True))


def on_fixed_data(run, values):
    """What a sampler's callback computes."""
    kernel, given = run.vm.jit_fn.kernel, [v.get_value() for v in run.get_shared()]
    data = dict(zip(kernel.fgraph.inputs[len(values) :], given, strict=True))
    return linking.for_fixed_data(kernel, data, kernel.record)(*values, *given)[
        : len(run.maker.outputs)
    ]


def results(case, run, is_ours=False):
    """Of a call on the first data, of one on the second, and of one more on the first."""
    found, first = [], {variable: variable.get_value() for variable in case.shared}
    for data in (first, case.shared, first) if first else (first,):
        for variable, value in data.items():
            variable.set_value(value)
        is_fixed = is_ours and len(found) == 2 * len(case.outputs)
        outputs = on_fixed_data(run, case.values) if is_fixed else run(*case.values)
        found += [np.array(output) for output in outputs]
        for output in outputs:
            if isinstance(output, np.ndarray) and output.flags.writeable:
                output[...] = 7
    return found


def verdict(seed):
    """Whom the shim agrees with, and what it did with the data."""
    case = tables.case(seed)
    inputs, outputs = case.inputs, case.outputs
    # Small data are then kept between calls too.
    keeping = mock.patch.multiple(costs, _LEAST_WORK=0, _LEAST_GAIN=0)
    with pc.installed(), keeping, mock.patch.object(preparing, "_FEWEST_TOLD", 0):
        # With an update of an array, stock fuses the graph first.
        updates = {(count := pytensor.shared(np.zeros(2))): count + 1} if seed % 4 == 3 else {}
        run = pytensor.function(inputs, outputs, "NUMBA", updates=updates, on_unused_input="ignore")
        ours, steps = results(case, run, is_ours=True), run.vm.jit_fn.kernel.record.steps
    said = " ".join(step.reason for step in steps if step.stage == "data")
    if "not prepared" in said or any(step[:2] == ("kernel", "bypass") for step in steps):
        return FAULT, f"{said} {steps}"
    done = "merged" if "became" in said else "computed once" if "once" in said else "as they were"
    written = pytensor.graph.traversal.ancestors(outputs)
    is_single = any(getattr(v.type, "dtype", "") == "float32" and v.type.ndim for v in written)
    for judge, mode in {"Python": Mode("py", None), "stock's Numba code": "NUMBA"}.items():
        with pytensor.config.change_flags(cxx=""):
            right = results(case, function(inputs, outputs, mode))
        if agree(ours, right, 1e-4 if is_single else 1e-9):
            return f"agrees with {judge}", done
    return FAULT, f"ours {ours}, stock {right}"


def search(first, count):
    for seed in range(first, first + count):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                yield seed, *verdict(seed)
            except Exception as error:
                yield seed, FAULT, repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    given, tally = parser.parse_args(), Counter()
    with contextlib.suppress(KeyboardInterrupt):
        for seed, outcome, detail in search(given.seed, given.count):
            tally[outcome if outcome == FAULT else f"{outcome}, {detail}"] += 1
            print(seed, outcome, detail[:600], flush=True)
    print(*(f"{count:6} {outcome}" for outcome, count in sorted(tally.items())), sep="\n")
    return FAULT in tally


if __name__ == "__main__":
    sys.exit(main())
