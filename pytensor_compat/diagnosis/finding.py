"""The cause of a failed call, from its graph and its arguments."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_compat.cache import origin
from pytensor_compat.diagnosis import faults, names, wording
from pytensor_compat.diagnosis.replay import Replay, copied

if TYPE_CHECKING:
    from pytensor_compat.diagnosis.calls import Written


def _as_modelled(fault: faults.Lookup, model: Any, arguments: Mapping[Variable, Any]) -> str | None:
    """The same fault in the model's own graph, in which each Deterministic has its name."""
    variables = list(model.named_vars.values())
    shared = {v: v.get_value(borrow=True) for v in ancestors(variables) if hasattr(v, "get_value")}
    replay = Replay({v: arguments.get(v, value) for v, value in shared.items()})
    for own in faults.search(replay, variables):
        if isinstance(own, faults.Lookup) and (own.beyond, own.length) == (
            fault.beyond,
            fault.length,
        ):
            return wording.of_index(own, names.Names(replay, {}))
    return None


def cause(
    error: type[Exception],
    graph: Written,
    inputs: Sequence[Variable],
    arguments: Mapping[Variable, Any],
    overwritten: Collection[Variable],
) -> str | None:
    """None if the graph has no fault that raises this kind of error.

    The call may have changed the arguments that are ``overwritten``, though not their shapes.
    """
    outputs = copied(graph.outputs, {}, graph.operands.__getitem__)
    given = {v: value for v, value in arguments.items() if value is not None}
    replay = Replay({v: value for v, value in given.items() if v not in overwritten})
    replay.shapes |= {v: np.shape(given[v]) for v in overwritten if hasattr(given.get(v), "shape")}
    model = origin.model_of(graph.origin)
    known = names.of_model(model, inputs, list(ancestors(outputs))) if model else {}
    named = names.Names(replay, known)
    suspects: dict[faults.Lookup, None] = {}
    for fault in faults.search(replay, outputs):
        if isinstance(fault, faults.Mismatch):
            return wording.of_mismatch(fault, named)
        if error is IndexError and fault.beyond is None:
            suspects[fault] = None
        elif error is IndexError:
            modelled = _as_modelled(fault, model, given) if model else None
            return modelled or wording.of_index(fault, named)
    return wording.of_suspects(list(suspects), named) if suspects else None
