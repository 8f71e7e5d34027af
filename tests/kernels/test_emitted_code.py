"""The main loop of each benchmark likelihood is made of vector instructions."""

import re

import pytensor
import pytest

from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.upstream import numba_runtime
from tests.support import quick

pytest.importorskip("pymc")
pytestmark = [
    pytest.mark.client,
    pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes"),
]

from benchmarks.gradients import gradient  # noqa: E402
from benchmarks.likelihood_models import LIKELIHOODS, model_of  # noqa: E402

ARITHMETIC = r"= (?:fadd|fsub|fmul|fdiv|(?:tail )?call)[a-z ]* "


def instructions(name, monkeypatch):
    """In the largest loop, as LLVM leaves it: vector arithmetic, and scalar exps and logs."""
    pieces, assembled, as_code = [], Library.assembled, machine_code.as_code

    def noting(library, module, results, effort):
        pieces.append((str(module), module.inlined.values(), results, effort))
        return assembled(library, module, results, effort)

    monkeypatch.setattr(Library, "assembled", noting)
    gradient(model_of(name, 200), "ours")
    monkeypatch.setattr(machine_code, "as_code", lambda *given: (as_code(*given), given[1])[1])
    main = max((piece for piece in pieces if piece[-1] > 1), key=lambda piece: len(piece[0]))
    text = str(machine_code.compiled("frozen.self", *main))
    vectors = len(re.findall(rf"{ARITHMETIC}<\d+ x double>", text))
    return vectors, len(re.findall(r"call[a-z ]* double @(?:llvm\.)?(?:exp|log|log1p)\b", text))


@pytest.mark.parametrize("name", quick(LIKELIHOODS, "logistic"))
def test_the_main_loop_of_a_likelihood_is_not_scalar(name, monkeypatch):
    vectors, scalar_functions = instructions(name, monkeypatch)
    assert vectors > 10 * max(scalar_functions, 1)


def test_without_fastmath_it_is(monkeypatch):
    with pytensor.config.change_flags(numba__fastmath=False):
        vectors, _ = instructions("logistic", monkeypatch)
    assert not vectors
