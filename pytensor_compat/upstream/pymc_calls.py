"""What the functions of PyMC and nutpie on a call stack are doing, in a modeller's words."""

from __future__ import annotations

from collections.abc import Sequence

PACKAGES = ("pymc", "nutpie")
#: What PyMC and nutpie call the one vector that holds all that a sampler moves.
JOINED = ("joined_inputs", "_unconstrained_point")
#: PyMC adds this to the name of a variable that another step method moves.
HELD = "_shared__"

_PURPOSES = {
    "make_initial_point_fn": "initial point",
    "_compute_shapes": "shapes of the variables",
    "ValueGradFunction.__init__": "log density and gradient",
    "_make_functions": "log density and gradient",
    "BaseTrace.__init__": "values to record",
    "compile_forward_sampling_function": "random draws",
    "compute_log_density": "log density of each draw",
}


def purpose(functions: Sequence[str], title: str) -> str:
    """What is being compiled, given the qualified names of the callers, innermost first."""
    name = next((name for name in functions if name in _PURPOSES), "")
    # nutpie compiles two functions there, and the one for the values has a single output.
    _, arrow, outputs = title.partition(" -> ")
    if name == "_make_functions" and arrow and "," not in outputs:
        return "values to record"
    return _PURPOSES.get(name, "")
