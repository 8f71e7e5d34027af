"""Who asked for a compile: the line of the user's script, the PyMC call and the model."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
import uuid
import weakref
import zlib
from collections.abc import Iterator, Sequence
from hashlib import sha256
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from frozen_graph.traversal import postorder
from pytensor_compat.upstream import pymc_calls

if TYPE_CHECKING:
    from pytensor.graph.basic import Variable

# By name as well as by folder, since any of these may be run from a checkout.
_COMPILERS = ("pytensor", "pytensor_compat", "frozen_graph", "numba")
_LIBRARIES = (
    "<frozen ",
    *(
        os.path.join(folder, "")
        for folder in (sysconfig.get_path("stdlib"), site.USER_SITE)
        if folder
    ),
)


class Model(Protocol):
    named_vars: dict[str, Variable]


#: The models that are still alive, by `Origin.instance`.
_models: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()


class Origin(NamedTuple):
    """``model`` is a checksum of the script's and the variables' names, the same in each run.

    ``instance`` stands for one model object, and ``callers`` are PyMC's functions on the way.
    """

    script: str = ""
    place: str = ""
    call: str = ""
    purpose: str = ""
    callers: tuple[str, ...] = ()
    model: str = ""
    instance: str = ""
    n_variables: int = 0


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file)


def _script_and_place(frame: FrameType) -> tuple[str, str]:
    file, ipython = frame.f_code.co_filename, sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is not None and (cell := shell.compile.format_code_name(file)):
        script = os.path.basename(os.environ.get("JPY_SESSION_NAME", "")) or "a notebook"
        return script, f"{cell[1]}, line {frame.f_lineno}"
    script = os.path.basename(file)
    return script, f"{script}:{frame.f_lineno}"


def _model_in(frames: Sequence[FrameType]) -> Model | None:
    """The model that the user passed, or else the one of the ``with`` block."""
    pymc = sys.modules.get("pymc")
    if pymc is None or not frames or not hasattr(pymc, "Model"):
        return None
    for frame in reversed(frames):
        for name in ("model", "self"):
            if hasattr(type(found := frame.f_locals.get(name)), "logp_dlogp_function"):
                return found if hasattr(found, "named_vars") else None
    return pymc.Model.get_context(error_if_none=False)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def find(title: str) -> Origin:
    """Read the call stack, from here up to the user's nearest line."""
    frames, script, place = [], "", ""
    for frame in _stack():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in pymc_calls.PACKAGES:
            frames.append(frame)
        elif package not in _COMPILERS and _is_users(frame):
            script, place = _script_and_place(frame)
            break
    if not frames:
        return Origin(script, place)
    callers = tuple(frame.f_code.co_qualname for frame in frames)
    owner, _, call = callers[-1].removesuffix(".__init__").rpartition(".")
    if owner:
        call = f"{'model' if owner.endswith('Model') else owner}.{call}"
    else:
        package = frames[-1].f_globals["__name__"].partition(".")[0]
        call = f"{'pm' if package == 'pymc' else package}.{call}"
    origin = Origin(script, place, call, pymc_calls.purpose(callers, title), callers)
    if (model := _model_in(frames)) is None:
        return origin
    alive = (ref for ref in _models.valuerefs() if ref() is model)
    instance = next((ref.key for ref in alive), "") or uuid.uuid4().hex
    _models[instance] = model
    checksum = sha256(repr((script, sorted(model.named_vars))).encode()).hexdigest()[:8]
    return origin._replace(model=checksum, instance=instance, n_variables=len(model.named_vars))


def model_of(origin: Origin) -> Model | None:
    return _models.get(origin.instance)


def definitions(origin: Origin) -> dict[str, int] | None:
    """For each variable of the model, a checksum of its graph without numbers or lengths."""
    if (model := model_of(origin)) is None:
        return None
    named = set(model.named_vars.values())

    def checksum(root: Variable) -> int:
        def operands(v: Variable) -> Sequence[Variable]:
            return v.owner.inputs if v.owner and (v is root or v not in named) else ()

        def word(v: Variable) -> object:
            if v in named and v is not root:
                return v.name
            if v.owner is None:
                return getattr(v.type, "ndim", None)
            return type(getattr(v.owner.op, "scalar_op", v.owner.op)).__name__

        kind = getattr(root.type, "dtype", None), getattr(root.type, "ndim", None)
        return zlib.crc32(repr([kind, *map(word, postorder([root], operands))]).encode())

    return {name: checksum(variable) for name, variable in model.named_vars.items()}
