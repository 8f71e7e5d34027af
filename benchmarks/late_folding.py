"""Structured constants at n = 1000: `python -m benchmarks.late_folding`."""

import functools
import os
from typing import Any

from benchmarks.measuring import ONE_THREAD, best_of, heading, per_call, verdict

os.environ.update(ONE_THREAD)

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph

import pytensor_compat as pc
from benchmarks.models import MODELS
from pytensor_compat.late_folding.recognition import restore_structure

N = 1000
X, V, S = pt.dmatrix("X", shape=(N, N)), pt.dvector("v", shape=(N,)), pt.dscalar("s")
DIAGONAL = np.arange(N), np.arange(N)
#: Each graph as it is written, and simplified by hand.
GRAPHS = {
    "sum(X * eye)": ((X * np.eye(N)).sum(), pt.diagonal(X).sum()),
    "ones @ v": (np.ones((N, N)) @ V, pt.full((N,), V.sum())),
    "eye @ X": (np.eye(N) @ X, X),
    "exp(X) + eye * s": (pt.exp(X) + np.eye(N) * S, pt.exp(X)[DIAGONAL].inc(S)),
}


def compiled(inputs: list[Any], outputs: Any) -> Any:
    return pytensor.function(inputs, outputs, mode="NUMBA", on_unused_input="ignore")


def graphs() -> None:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(N, N)), rng.normal(size=N), np.array(0.5)
    for name, (written, by_hand) in GRAPHS.items():
        functions = {"stock": compiled([X, V, S], written), "hand": compiled([X, V, S], by_hand)}
        with pc.installed(late_folding=True):
            functions["ours"] = compiled([X, V, S], written)
        np.testing.assert_allclose(functions["ours"](*values), functions["stock"](*values))
        times = per_call(**{k: functools.partial(f, *values) for k, f in functions.items()})
        microseconds = ", ".join(f"{k} {t * 1e6:.0f}" for k, t in times.items())
        verdict(
            f"{name}: ours / by hand (µs: {microseconds})",
            times["ours"] / times["hand"],
            at_most=1.5,
        )


def compile_time() -> None:
    def first_result() -> None:
        compiled([X, V, S], GRAPHS["exp(X) + eye * s"][0])(np.ones((N, N)), np.ones(N), 1.0)

    stock = best_of(2, stock=first_result)["stock"]
    with pc.installed(late_folding=True):
        ours = best_of(2, ours=first_result)["ours"]
    print(f"exp(X) + eye * s, compile in a warm process: stock {stock:.2f} s, ours {ours:.2f} s")


def recognition() -> None:
    data, v = np.random.default_rng(0).normal(size=(12_500, N)), pt.dvector("v")
    graphs = iter([FunctionGraph([v], [data @ v]) for _ in range(5)])
    times = best_of(
        5, look=lambda: restore_structure(next(graphs)), stock=lambda: compiled([v], data @ v)
    )
    verdict(
        "recognition / stock's compile with 100 MB of data, %",
        100 * times["look"] / times["stock"],
        at_most=2,
    )


def gradient(model: Any) -> Any:
    function = model.compile_fn(
        model.dlogp(),
        inputs=model.value_vars,
        mode="NUMBA",
        point_fn=False,
        on_unused_input="ignore",
    )
    function.trust_input = True
    point = model.initial_point()
    return functools.partial(function, *(point[v.name] for v in model.value_vars))


def models() -> None:
    for name, build in MODELS.items():
        stock = gradient(build())
        with pc.installed(late_folding=True):
            ours = gradient(build())
        np.testing.assert_allclose(ours(), stock(), rtol=1e-7, atol=1e-9)
        times = per_call(stock=stock, ours=ours)
        verdict(
            f"{name}: a gradient call, ours / stock", times["ours"] / times["stock"], at_most=1.05
        )


if __name__ == "__main__":
    heading("Late folding")
    for benchmark in (graphs, compile_time, recognition, models):
        benchmark()
