"""Mathematical functions on vectors of doubles, without branches or tables.

Each gives its values, and may give a mask of lanes that it leaves to the scalar function.
docs/accuracy.md states how accurate they are.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pytensor_compat.kernels.vectors import coefficients
from pytensor_compat.kernels.vectors.terms import Term, bits_of

#: log(2) in two parts. The first has so few digits that its product with an exponent is exact.
_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10
_MANTISSA, _BIAS = 52, 1023
#: Adding this rounds a number to an integer, which then stands in the lowest bits.
_ROUNDER = 1.5 * 2.0**_MANTISSA
#: Below this, ``expm1`` and ``log1p`` are their argument, be it subnormal or a signed zero.
_TINY = 2.0**-54
#: From here on, the gamma functions use their asymptotic series.
_FAR = 8


class Lanes(NamedTuple):
    values: Term
    left: Term | None = None


def _exp_parts(x: Term, bias: int, tail: Term | None = None) -> tuple[Term, Term]:
    """``n + bias`` in the lowest bits of a word, and ``e``, with ``exp(x) = 2**n (1 + e)``."""
    rounded = x.times_plus(1 / math.log(2), _ROUNDER + bias)
    n = rounded - (_ROUNDER + bias)
    r = n.times_plus(-_LOG_2[0], x)
    r = n.times_plus(-_LOG_2[1], r) if tail is None else r + n.times_plus(-_LOG_2[1], tail)
    return rounded.as_bits(), r.polynomial(coefficients.EXP).times_plus(r * r, r)


def _exp(x: Term, tail: Term | None = None) -> Term:
    """``tail`` holds further digits of ``x``."""
    exponent, excess = _exp_parts(x.clamped(-746, 710), 2 * _BIAS, tail)
    # In two factors, since 2**n itself may be out of range.
    half = exponent >> 1
    first, second = ((part << _MANTISSA).as_floats() for part in (half, exponent - half))
    return excess.times_plus(first, first) * second


def _expm1(x: Term) -> Term:
    exponent, excess = _exp_parts(x.clamped(-40, 710), _BIAS - 1)
    half = (exponent << _MANTISSA).as_floats()
    return (abs(x) < _TINY).choose(x, excess.times_plus(half, half - 0.5) * 2)


def _tanh(x: Term) -> Term:
    grown = _expm1(abs(x).clamped(None, 20) * 2)
    return x.vectors.intrinsic("copysign", grown / (grown + 2), x)


def _exponent(x: Term) -> Term:
    """The biased power of 2 that brings a normal number between the roots of 1/2 and of 2."""
    return (x.as_bits() + (bits_of(1) - bits_of(math.sqrt(0.5)))) >> _MANTISSA


def _unbiased(exponent: Term) -> Term:
    return (exponent | bits_of(2.0**_MANTISSA)).as_floats() - (2.0**_MANTISSA + _BIAS)


def _log_parts(x: Term) -> tuple[Term, Term]:
    """``n`` and ``f``, with ``x = 2**n (1 + f)``, for a normal number."""
    exponent = _exponent(x)
    return _unbiased(exponent), (x.as_bits() - ((exponent - _BIAS) << _MANTISSA)).as_floats() - 1


def _log_of_parts(n: Term, f: Term) -> Term:
    """By ``log(1 + f) = 2 atanh(s)``, where ``2 s = f - s f``."""
    s = f / (f + 2)
    series = (s * s).polynomial(coefficients.LOG).times_plus(s * s, -f)
    return n.times_plus(_LOG_2[0], f + s.times_plus(series, n * _LOG_2[1]))


def _with_limits(x: Term, logarithm: Term) -> Term:
    """One comparison for each choice: LLVM takes two for a test of a class, and is slow at that."""
    limit = x.equals(0).choose(-math.inf, math.nan)
    return (x > 0).choose(x.equals(math.inf).choose(x, logarithm), limit)


def _log(x: Term) -> Term:
    is_subnormal = x < 2.0**-1022
    n, f = _log_parts(is_subnormal.choose(x * 2.0**_MANTISSA, x))
    return _with_limits(x, _log_of_parts(is_subnormal.choose(n - _MANTISSA, n), f))


def _log1p(x: Term) -> Term:
    """``1 + x`` only picks the power of 2, so its rounding does no harm."""
    exponent = _exponent(x + 1)
    scale = ((2 * _BIAS + 2 - exponent) << _MANTISSA).as_floats()  # 4 / 2**n is never subnormal.
    f = (x * 0.25).times_plus(scale, scale.times_plus(0.25, -1))
    return (abs(x) < _TINY).choose(x, _with_limits(x + 1, _log_of_parts(_unbiased(exponent), f)))


def _outside(x: Term, low: float, high: float) -> Term:
    return ~((x > low) & (x < high))


def power(x: Term, y: Term) -> Lanes:
    """The logarithm is kept in two parts. A large ``y`` would show the error of even that."""
    n, f = _log_parts(x)
    divisor = f + 2
    inverse = 1 / divisor
    s = f * inverse
    s_tail = (-s).times_plus(f - (divisor - 2), (-s).times_plus(divisor, f)) * inverse
    z = s * s
    rest = (s * z).times_plus(z.polynomial(coefficients.LOG), s_tail * z.times_plus(2, 2))
    whole = n * _LOG_2[0]
    rough = whole + s * 2
    rest = (whole - rough + s * 2) + n.times_plus(_LOG_2[1], rest)
    logarithm = rough + rest
    product = y * logarithm
    tail = y.times_plus(rough - logarithm + rest, y.times_plus(logarithm, -product))
    return Lanes(_exp(product, tail), _outside(x, 2.0**-1022, math.inf) | ~(abs(y) < 64))


def _shifted(x: Term) -> tuple[Term, Term, Term]:
    """``z - 2`` for a ``z`` between 1.25 and 2.25 that is whole steps from ``x``.

    Also the product of the numbers stepped over, and its derivative. The gamma function at the
    larger of ``x`` and ``z`` is that at the smaller, times the product.
    """
    steps = x.vectors.intrinsic("floor", x - 0.25) - 1
    product = (x < 0.25).choose(x.times_plus(x, x), (x < 1.25).choose(x, 1))
    derivative = (x < 0.25).choose(x.times_plus(2, 1), (x < 1.25).choose(1, 0))
    for k in range(1, _FAR - 1):
        is_over = steps > k - 0.5
        derivative = is_over.choose(derivative.times_plus(x - k, product), derivative)
        product = is_over.choose(product * (x - k), product)
    return x - (steps + 2), product, derivative


def gammaln(x: Term) -> Lanes:
    t, product, _ = _shifted(x)
    is_near, inverse = x < _FAR, 1 / x
    logarithm = _log_of_parts(*_log_parts(is_near.choose(product, x)))
    stepped = (x < 1.25).choose(0 - logarithm, logarithm)
    near = t.times_plus((t + 0.25).polynomial(coefficients.GAMMALN), stepped)
    series = (inverse * inverse).polynomial(coefficients.GAMMALN_TAIL)
    rest = inverse.times_plus(series, (math.log(2 * math.pi) - 1) / 2)
    far = (x - 0.5).times_plus(logarithm - 1, rest)
    return Lanes(is_near.choose(near, far), _outside(x, 1e-300, 1e300))


def digamma(x: Term) -> Lanes:
    t, product, derivative = _shifted(x)
    is_near, (root, root_tail) = x < _FAR, coefficients.DIGAMMA_ROOT
    ratio = is_near.choose(derivative, 1) / is_near.choose(product, x)
    stepped = (x < 1.25).choose(-ratio, ratio)
    from_root = t - (root - 2) - root_tail
    near = from_root.times_plus((t + 0.25).polynomial(coefficients.DIGAMMA), stepped)
    series = (ratio * ratio).polynomial(coefficients.DIGAMMA_TAIL).times_plus(ratio, 0.5)
    far = (-ratio).times_plus(series, _log_of_parts(*_log_parts(x)))
    return Lanes(is_near.choose(near, far), _outside(x, 1e-300, 1e300))


def _erfcx_of_size(a: Term) -> Term:
    """For ``a >= 0``. The last division is corrected by its remainder."""
    excess = (a / (a + 3)).times_plus(2, -1).polynomial(coefficients.ERFCX)
    inverse = 1 / a.times_plus(2, 1)
    rough = excess.times_plus(inverse, inverse)
    return (rough.times_plus(a * -2, 1 - rough) + excess).times_plus(inverse, rough)


def _exp_of_square(x: Term, sign: int) -> Term:
    a = abs(x).clamped(None, 28)
    square = a * sign * a
    return _exp(square, (a * sign).times_plus(a, -square))


def erfcx(x: Term) -> Lanes:
    mirrored = _erfcx_of_size(abs(x))
    values = (x < 0).choose(_exp_of_square(x, 1).times_plus(2, -mirrored), mirrored)
    return Lanes(values, _outside(x, -26, 1e7))


def _erfc(x: Term) -> Term:
    mirrored = _erfcx_of_size(abs(x).clamped(None, 28)) * _exp_of_square(x, -1)
    return (x < 0).choose(2 - mirrored, mirrored)


def _erf(x: Term) -> Term:
    a = abs(x).clamped(None, 6)
    far = 1 - _erfcx_of_size(a) * _exp_of_square(a, -1)
    near = (a * a).polynomial(coefficients.ERF).times_plus(a, a)
    return x.vectors.intrinsic("copysign", (a < 1).choose(near, far), x)


def _sine(x: Term, shift: float) -> Lanes:
    """``sin(x + shift pi)``, from the distance of ``x`` to the nearest zero of that."""
    rounded = x.times_plus(1 / math.pi, shift) + _ROUNDER
    n, r = rounded - _ROUNDER - shift, x
    for part in coefficients.PI:
        r = n.times_plus(-part, r)
    sine = (r * r * r).times_plus((r * r).polynomial(coefficients.SIN), r)
    # After an odd number of half turns, the sign is the other.
    values = (sine.as_bits() + (rounded.as_bits() << 63)).as_floats()
    return Lanes((abs(x) < _TINY).choose(1 if shift else x, values), ~(abs(x) < 2.0**23))


def _everywhere(function: Callable[[Term], Term]) -> Callable[[Term], Lanes]:
    return lambda x: Lanes(function(x))


#: By the name of the C function.
C_FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "exp": _everywhere(_exp),
    "expm1": _everywhere(_expm1),
    "log": _everywhere(_log),
    "log1p": _everywhere(_log1p),
    "tanh": _everywhere(_tanh),
    "erfc": _everywhere(_erfc),
    "erf": _everywhere(_erf),
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
    "pow": power,
}


def in_doubles(function: Callable[..., Lanes], terms: list[Term], element: str) -> Lanes:
    """Apply a function to floats of either width, for a result of the type ``element``."""
    found = function(
        *(t if t.element == "double" else t.converted("fpext", "double") for t in terms)
    )
    if element == "double":
        return found
    return found._replace(values=found.values.converted("fptrunc", element))
