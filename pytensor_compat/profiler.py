"""``profile``: where the time of a model's gradient goes."""

from __future__ import annotations

import contextlib
from typing import Any

from pytensor.compile import Function

from pytensor_compat.profiling.table import Profile
from pytensor_compat.shim.switch import installed
from pytensor_compat.startup import is_installed
from pytensor_compat.upstream import gates


def profile(subject: Any, /, *arguments: Any, **named: Any) -> Profile:
    """Time each step of a PyMC model's gradient, or of a compiled function. Print the result.

    ``profile(model)`` times what ``pm.sample`` runs for each gradient, at the model's initial
    point. ``profile(model, point)`` takes other values for some of the variables.

    ``profile(function, *arguments)`` calls a function's machine code many times, with those
    arguments. It applies no updates.
    """
    is_model = hasattr(subject, "logp_dlogp_function")
    if isinstance(getattr(subject, "f", None), Function):  # PyMC's, which takes a point.
        subject, named, arguments = subject.f, dict(*arguments, **named), ()
    elif not (is_model or isinstance(subject, Function)):
        kind = type(subject).__name__
        raise TypeError(f"profile takes a PyMC model or a compiled function, not a {kind}")
    with contextlib.nullcontext() if is_installed() else installed():
        if (subjects := gates.PROFILES.load("pytensor_compat.profiling.subjects")) is None:
            raise RuntimeError(f"profiles are turned off: {gates.PROFILES.reason}")
        if is_model:
            return subjects.of_model(subject, *arguments, **named)
        return subjects.of_function(subject, arguments, named)
