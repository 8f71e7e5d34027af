"""``verify=True``: check the first call of a reused compile against stock's."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from pytensor.compile.io import In, Out
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.conversion.encoding import is_sparse
from pytensor_compat.conversion.freezing import node_order
from pytensor_compat.options import stock_path
from pytensor_compat.upstream import lines


class VerificationError(AssertionError):
    """A reused compile gave another result than stock PyTensor."""


def snapshot(fgraph: FunctionGraph) -> FunctionGraph:
    """A copy of a graph that is about to be rewritten, on plain inputs of its own."""
    new: dict[Any, Any] = {given: given.type() for given in fgraph.inputs}
    for old, given in new.items():
        given.tag = copy.copy(old.tag)
    for node in node_order(fgraph.outputs, new):
        twin = node.clone()
        twin.inputs = [new.get(variable, variable) for variable in node.inputs]
        new.update(zip(node.outputs, twin.outputs, strict=True))
    inputs, outputs = ([new.get(v, v) for v in side] for side in (fgraph.inputs, fgraph.outputs))
    return FunctionGraph(inputs, outputs, clone=False)


def _agree(ours: Any, stock: Any) -> bool:
    if isinstance(ours, np.random.Generator):
        return repr(ours.bit_generator.state) == repr(stock.bit_generator.state)
    if isinstance(ours, dict):
        return ours.keys() == stock.keys() and all(_agree(ours[k], stock[k]) for k in ours)
    if isinstance(ours, list):
        return len(ours) == len(stock) and all(map(_agree, ours, stock))
    ours, stock = (v.toarray() if is_sparse(v) else np.asarray(v) for v in (ours, stock))
    if ours.shape != stock.shape or ours.dtype.kind not in "fc":
        return np.array_equal(ours, stock)
    # Stock does not reproduce itself to the last bit, so ask for half of the digits.
    tolerance = float(np.finfo(ours.dtype).eps) ** 0.5
    scale = np.abs(stock[np.isfinite(stock)]).max(initial=0.0)
    return np.allclose(ours, stock, tolerance, tolerance * 1e-3 * max(scale, 1e-3), equal_nan=True)


class _FirstCall:
    """Stands in for a function's VM until it has been called once."""

    def __init__(self, function: Any, reference: Any) -> None:
        vars(self).update(_function=function, _reference=reference, _vm=function.vm)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._vm, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._vm, name, value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function = self._function
        given = [copy.deepcopy(cell.storage[0]) for cell in function.input_storage]
        returned = self._vm(*arguments, **keywords)
        ours = (
            [cell.storage[0] for cell in function.output_storage] if returned is None else returned
        )
        with stock_path():
            expected = self._reference(*given)
        for position, (value, stock) in enumerate(zip(ours, expected, strict=False)):
            if value is not None and not _agree(value, stock):
                raise VerificationError(
                    f"output {position} of {function.name or 'a function'} is {value!r} from the "
                    f"reused compile, but {stock!r} from stock PyTensor. Run `python -m "
                    "pytensor_compat cache clear`, and please report this."
                )
        function.vm = self._vm
        return returned


def check_first_call(function: Any, original: FunctionGraph, mode: Any) -> None:
    with stock_path():
        reference = lines.FunctionMaker(
            [In(given) for given in original.inputs],
            [Out(output) for output in original.outputs],
            mode,
            accept_inplace=True,
            on_unused_input="ignore",
            fgraph=original,
            trust_input=True,
        ).create()
    function.vm = _FirstCall(function, reference)
