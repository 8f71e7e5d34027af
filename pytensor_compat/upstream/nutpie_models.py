"""Where nutpie builds a PyMC model's functions, and how its sampler calls them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

PointFunction = Callable[[np.ndarray], list[np.ndarray]]
NO_START = "All initialization points failed"


class Functions(NamedTuple):
    logp: PointFunction
    expand: PointFunction
    initial_point: Callable[[int], np.ndarray]


class CFunction(Protocol):
    ctypes: Callable[..., int]


class CompiledModel(Protocol):
    compiled_logp_func: CFunction
    compiled_expand_func: CFunction
    logp_func: Any
    expand_func: Any
    initial_point_func: Callable[[int], np.ndarray]
    n_expanded: int
    user_data: np.ndarray
    shared_data: dict[str, np.ndarray]
    shape_info: tuple[list[str], list[slice], list[tuple[int, ...]]]


def functions_in(made: Sequence[Any]) -> Functions:
    """The functions among what `targets.NUTPIE_FUNCTIONS` returns."""
    return Functions(*made[2:5])


def data_of(model: CompiledModel, function: Any) -> dict[Any, np.ndarray]:
    """The sampler's own copy of each shared variable of a function, in the order of its inputs."""
    keys = getattr(model, "shared_var_keys", {})  # An older nutpie goes by the names.
    return {v: model.shared_data[keys.get(v, v.name)] for v in function.get_shared()}


def parts_of(model: CompiledModel, vector: np.ndarray) -> dict[str, np.ndarray]:
    """A point or a gradient, by the names of the value variables."""
    parts = zip(*model.shape_info, strict=True)
    return {name: vector[at].reshape(shape) for name, at, shape in parts if at.stop <= vector.size}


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
