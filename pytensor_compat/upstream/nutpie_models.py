"""Where nutpie builds a PyMC model's functions, and how its sampler calls them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

PointFunction = Callable[[np.ndarray], list[np.ndarray]]


class Functions(NamedTuple):
    logp: PointFunction
    expand: PointFunction
    initial_point: Callable[[int], np.ndarray]


class CFunction(Protocol):
    ctypes: Callable[..., int]


class CompiledModel(Protocol):
    compiled_logp_func: CFunction
    compiled_expand_func: CFunction
    logp_func: PointFunction
    expand_func: PointFunction
    initial_point_func: Callable[[int], np.ndarray]
    n_expanded: int
    user_data: np.ndarray


def functions_in(made: Sequence[Any]) -> Functions:
    """The functions among what `targets.NUTPIE_FUNCTIONS` returns."""
    return Functions(*made[2:5])


def _pointer(array: np.ndarray) -> object:
    return array.ctypes.data_as(ctypes.POINTER(ctypes.c_double))


def sampled_logp(model: CompiledModel, point: np.ndarray) -> list[np.ndarray] | None:
    """The log density and gradient that the sampler gets; None if it is told to reject them."""
    logp, gradient = np.zeros(()), np.zeros(point.size)
    status = model.compiled_logp_func.ctypes(
        point.size, _pointer(point), _pointer(gradient), _pointer(logp), model.user_data.ctypes.data
    )
    return None if status else [logp, gradient]


def sampled_draw(model: CompiledModel, point: np.ndarray) -> list[np.ndarray] | None:
    """The values that the sampler stores for a point; None if it is told of an error."""
    values = np.zeros(model.n_expanded)
    status = model.compiled_expand_func.ctypes(
        point.size, values.size, _pointer(point), _pointer(values), model.user_data.ctypes.data
    )
    return None if status else [values]
