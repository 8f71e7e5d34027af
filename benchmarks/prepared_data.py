"""What preparing the data gains and costs: `python -m benchmarks.prepared_data [PART...]`.

The parts `clients` and `stan` run whichever of Bambi, PyMC-Marketing and stanli are installed.
"""

import functools
import itertools
import time
import tracemalloc
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

import pytensor_compat as pc
from benchmarks import callbacks, heavy_models
from benchmarks.callbacks import Callback, builder
from benchmarks.measuring import at_least, heading, per_call, verdict
from benchmarks.sides import new_sides, parser
from pytensor_compat.kernels import linking
from pytensor_compat.kernels.data import costs

#: How many times faster than stock's each gradient should be.
GRADIENTS = {
    "hsgp_on_data": 300,
    "hsgp_of_counts": 25,
    "correlated_outcomes": 50,
    "survey": 30,
    "hsgp": 10,
    "lkj_slopes": 4,
    "varying_slopes": 4,
    "autoregression": 2,
}
CLIENTS = {"bambi": "bambi_crossed", "pymc_marketing": "mmm"}
#: Three that merge in different ways, one that is only sorted, and one with nothing to gain.
COSTS = ("survey", "varying_slopes", "autoregression", "glm", "mixture")
STAN = {
    "survey": """
        data { int n; array[n] int region, age, schooling, answers; }
        parameters {
          real base; real<lower=0> sd_region; vector[30] by_region; real<lower=0> sd_age;
          vector[4] by_age; real<lower=0> sd_schooling; vector[4] by_schooling;
        }
        model {
          base ~ std_normal(); sd_region ~ std_normal(); sd_age ~ std_normal();
          sd_schooling ~ std_normal(); by_region ~ normal(0, sd_region);
          by_age ~ normal(0, sd_age); by_schooling ~ normal(0, sd_schooling);
          answers ~ bernoulli_logit(
            base + by_region[region] + by_age[age] + by_schooling[schooling]);
        }""",
    "varying_slopes": """
        data { int n; array[n] int g; vector[n] x, y; }
        parameters { vector[400] a, b; real<lower=0> sigma; }
        model {
          a ~ std_normal(); b ~ std_normal(); sigma ~ std_normal();
          y ~ normal(a[g] + b[g] .* x, sigma);
        }""",
}


def gradients() -> None:
    for name, target in GRADIENTS.items():
        row = callbacks.compare(name, builder(name), ["stock", "ours"])
        verdict(f"{name}, times faster", row["stock"] / row["ours"], at_least=target)


def clients() -> None:
    for name in (name for library, name in CLIENTS.items() if find_spec(library)):
        row = callbacks.compare(name, builder(name), ["stock", "ours"])
        verdict(f"{name}, times faster", row["stock"] / row["ours"], at_least=1)


def as_constants() -> None:
    for family in ("bernoulli", "negbin", "normal"):
        models = {data: heavy_models.glm(data=data, family=family) for data in ("Xgy", "")}
        row = callbacks.per_call({data: Callback(model, "ours") for data, model in models.items()})
        verdict(f"{family}: pm.Data over constants", row["Xgy"] / row[""], at_most=1.05)


def _stan_data(name: str, model: Any) -> dict[str, Any]:
    if name == "survey":
        data = {v.name: v.get_value() + (v.name != "answers") for v in model.data_vars}
    else:
        (y,) = model.observed_RVs
        arrays = [v.data for v in ancestors([y]) if np.size(getattr(v, "data", 0)) > 400]
        g, x = (next(a for a in arrays if (a.dtype == float) == is_x) for is_x in (False, True))
        data = {"g": g + 1, "x": x, "y": model.rvs_to_values[y].data}
    return {"n": len(next(iter(data.values()))), **{k: v.tolist() for k, v in data.items()}}


def stan() -> None:
    """The time that a call from Python takes on an empty model is not counted against stanli."""
    if not find_spec("stanli"):
        return
    import stanli

    def repeated(model: Any, point: np.ndarray) -> Callable[[int], object]:
        return lambda count: [model.log_prob_grad(point) for _ in range(count)][-1]

    empty = stanli.Model(stan_code="parameters { real x; } model { x ~ std_normal(); }", data={})
    for name, code in STAN.items():
        ours = Callback(model := builder(name)(), "ours")
        theirs = stanli.Model(stan_code=code, data=_stan_data(name, model), fast_math=True)
        ours()
        np.testing.assert_allclose(theirs.log_prob_grad(ours.point)[1], ours.gradient, 1e-7, 1e-7)
        calls = {"stanli": repeated(theirs, ours.point), "empty": repeated(empty, np.zeros(1))}
        row = callbacks.per_call({"ours": ours, **calls})
        net = row["stanli"] - row["empty"]
        what = f"{name}: stanli's fast mode {net * 1e6:.1f} µs over ours {row['ours'] * 1e6:.1f} µs"
        verdict(what, net / row["ours"], at_least=1)


def _preparing(model: Any, is_traced: bool) -> tuple[float, int]:
    """The CPU seconds and the most bytes of one pass over a model's data, and how many it has."""
    seen, steps = [], linking.for_fixed_data
    with (
        pc.installed(),
        mock.patch("pytensor_compat.kernels.nutpie_callbacks.for_fixed_data") as spy,
    ):
        spy.side_effect = lambda *given: seen.append(given) or steps(*given)
        Callback(model, "ours")
        kernel, data, record = seen[0]
        tracemalloc.start() if is_traced else None
        start = time.process_time()
        steps(kernel, data, record) if data else linking.bound_kernel(kernel.fgraph)
        seconds, (_, peak) = time.process_time() - start, tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return seconds, peak


def cost() -> None:
    """It includes freezing the graph, and making its constants ready."""
    for name, count in itertools.product(COSTS, (100_000, 1_000_000)):
        model = builder(name)(n=count)
        (gradient,) = callbacks.per_call({"stock": Callback(model, "stock")}, repeats=2).values()
        seconds, peak = _preparing(model, False)[0], _preparing(model, True)[1]
        roots = [*model.observed_RVs, *map(model.rvs_to_values.get, model.observed_RVs)]
        arrays = (
            v.get_value(borrow=True) if hasattr(v, "get_value") else getattr(v, "data", None)
            for v in ancestors(roots)
        )
        size = sum({a.tobytes(): a.nbytes for a in arrays if np.size(a) >= count}.values())
        what = f"{name}, {count:,} rows"
        allowed = max(200 * gradient, 0.05)
        verdict(
            f"{what}: {seconds * 1e3:.0f} ms over {allowed * 1e3:.0f}", seconds / allowed, at_most=1
        )
        verdict(f"{what}: memory over the data's {size / 1e6:.0f} MB", peak / size, at_most=2)


def changing() -> None:
    """Data that change at every call, in their last element, against keeping nothing."""
    w, sides = pt.dvector("w"), {"keeping": costs._LEAST_WORK, "not": np.inf}

    def call(run: Any, values: np.ndarray, step: float) -> None:
        values[-1] += step
        run(np.ones(20))

    graphs = {
        "a basis": lambda x: pt.tanh(pt.sin(x[:, None] * np.arange(1.0, 21)) @ w).sum(),
        "log gamma": lambda x: (pt.gammaln(x + 2) * w[0] - pt.exp(x * w[1])).sum(),
        "a sine": lambda x: pt.sin(x).sum() * w[0],
    }
    for (name, graph), count in itertools.product(graphs.items(), (400, 1_500, 10_000, 1_000_000)):
        calls = {}
        for (side, least), step in itertools.product(sides.items(), (1e-9, 0)):
            x = pytensor.shared(values := np.linspace(0, 1, count), borrow=True)
            with pc.installed(), mock.patch.object(costs, "_LEAST_WORK", least):
                run = pytensor.function([w], graph(x), "NUMBA")
            calls[side if step else f"{side}, same"] = functools.partial(call, run, values, step)
        row = per_call(**calls)
        what = f"{name}, {count:,} rows ({row['not, same'] / row['keeping, same']:.1f} times faster"
        verdict(f"{what} if they stay)", row["keeping"] / row["not"], at_most=1.2)


def fits() -> None:
    """The CPU seconds of a default `pm.sample` after the imports, with nothing cached."""
    for name in ("varying_slopes", "correlated_outcomes", "survey"):
        with new_sides() as sides:
            row = sides.compare("sample", f"heavy_models:{name}")
        at_least(f"{name}, a whole first fit", [row], 1)


def main() -> None:
    parts = {f.__name__: f for f in (gradients, clients, as_constants, stan, cost, changing, fits)}
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    heading("Prepared data")
    for name in options.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
