"""Every change that the shim makes, one row each."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from pytensor.compile.builders import OpFromGraph
from pytensor.scalar.basic import ScalarOp
from pytensor.scan.op import Scan

from pytensor_compat.cache import graphs, model_steps, rewriter
from pytensor_compat.collector import collecting_less
from pytensor_compat.conversion.freezing import body_between, body_from
from pytensor_compat.fixes import exact_constants, random_graphs
from pytensor_compat.late_folding import passes as late_folding
from pytensor_compat.ops import backends, batching, deep_graphs, holding, inlining
from pytensor_compat.patching import Replacement, constant
from pytensor_compat.shim import compiling
from pytensor_compat.upstream import lines


class Patch(NamedTuple):
    """``target`` is ``module`` or ``module:object``. With a class for ``name``, the object is a
    singledispatch function, and its handler for that class is replaced."""

    target: str
    name: str | type
    replacement: Replacement
    why: str
    adds: bool = False


def _path(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _later(module: str, name: str) -> Replacement:
    """A replacement from a module that imports Numba, which is loaded at the first call."""

    def replacement(stock: Any) -> Any:
        @functools.cache
        def replaced() -> Any:
            return getattr(import_module(f"pytensor_compat.{module}"), name)(stock)

        return lambda *arguments, **keywords: replaced()(*arguments, **keywords)

    return replacement


def _from_io(stock: Any) -> Any:
    def from_io(cls: type, inputs: Any, outputs: Any, dedup_nodes: bool = False) -> Any:
        if dedup_nodes:
            # Scalar graphs stay upstream's: the C cache pickles them, for any process to read.
            return stock.__func__(cls, inputs, outputs, dedup_nodes)
        return body_between(inputs, outputs).view

    return classmethod(from_io)


def _holders() -> Iterator[Patch]:
    new = ("fgraph", "_frozen_fgraph", "__copy__", "__setstate__")
    for family in lines.HOLDERS:
        for name, replacement, why in holding.attributes(family):
            yield Patch(_path(family), name, replacement, why, adds=name in new)
    for name, replacement, why in batching.ATTRIBUTES:
        yield Patch("pytensor.tensor.blockwise:Blockwise", name, replacement, why)
    sharing, why = inlining.through_sealed_nodes, "a replaced graph must not share a view's nodes"
    yield Patch("pytensor.graph.replace", "truncated_graph_inputs", sharing, why)
    if not lines.LEGACY:
        why = "upstream's interning takes -0.0 for 0.0, and drops names"
        freeze = constant(lambda fgraph: body_from(fgraph).view)
        yield Patch("pytensor.graph.fg:FunctionGraph", "freeze", freeze, why)
        yield Patch("pytensor.graph.fg:FrozenFunctionGraph", "from_io", _from_io, why)


def _constants() -> Iterator[Patch]:
    why, same = (
        "merge constants only if their bytes agree",
        constant(exact_constants.same_signature),
    )
    yield Patch("pytensor.tensor.variable:TensorConstantSignature", "__eq__", same, why)
    if lines.ScalarConstantSignature is not None:
        yield Patch(_path(lines.ScalarConstantSignature), "__eq__", same, why)
    else:
        exact = constant(exact_constants.scalar_merge_signature)
        yield Patch("pytensor.scalar.basic:ScalarConstant", "merge_signature", exact, why)


def _randomness() -> Iterator[Patch]:
    vectorize, why = "pytensor.graph.replace:_vectorize_node", "an inner graph may draw numbers"
    yield Patch(vectorize, OpFromGraph, random_graphs.vectorize_body, why)
    yield Patch(vectorize, Scan, random_graphs.vectorize_loop, why)
    yield Patch(_path(Scan), lines.PULLBACK, random_graphs.replayed_gradient, why)
    yield Patch(_path(OpFromGraph), lines.PULLBACK, random_graphs.ignoring_generators, why)
    if lines.GeneratorVariable is not None:
        copy = constant(random_graphs.copy_generator)
        yield Patch(_path(lines.GeneratorVariable), "copy", copy, why, adds=True)


def _compiles() -> Iterator[Patch]:
    maker, linker = _path(lines.FunctionMaker), "pytensor.link.numba.linker:NumbaLinker"
    yield Patch("pytensor.compile.mode:Mode", "optimizer", rewriter.optimizer, "the memo")
    yield Patch(
        "pytensor.graph.rewriting.basic", "_logger", graphs.FailureLog, "see failed rewrites"
    )
    yield Patch(maker, "prepare_fgraph", compiling.prepare_fgraph, "start a compile's record")
    yield Patch(maker, "create", compiling.create, "carry the mode inward, and verify")
    yield Patch(linker, "fgraph_convert", compiling.fgraph_convert, "reuse a kernel")
    yield Patch(linker, "jit_compile", compiling.jit_compile, "a kernel is compiled already")
    yield Patch("pytensor.link.vm:VMLinker", "make_vm", compiling.make_vm, "skip a slow import")
    for cls in late_folding.GENERATORS:
        yield Patch(_path(cls), "do_constant_folding", late_folding.unless_held, "late folding")
    why = "a deep graph overflows the pickler's stack"
    yield Patch(maker, "__getstate__", deep_graphs.nodes_first(deep_graphs.maker_outputs), why)
    if lines.LEGACY:
        in_order = deep_graphs.nodes_first(lambda op: op.outputs)
        yield Patch("pytensor.scalar.basic:ScalarInnerGraphOp", "__getstate__", in_order, why)
        for module in lines.RECURSIVE_CLONERS:
            roomy = deep_graphs.with_room_to_recurse
            yield Patch(module, "rebuild_collect_shared", roomy, "cloning a deep graph recurses")


def immediate() -> list[Patch]:
    """What ``install`` applies at once. It refuses a PyTensor that lacks any target."""
    return [*_holders(), *_constants(), *_randomness(), *_compiles()]


def _backends() -> Iterator[tuple[str, Patch]]:
    why = "this backend rewrites the graph in place"
    for package, names in backends.DISPATCHERS.items() if lines.LEGACY else ():
        for name in names:
            for cls in (OpFromGraph, Scan):
                yield package, Patch(f"{package}.basic:{name}", cls, backends.on_private_clone, why)
    if lines.BAKES_SCIPY_POINTERS:
        package, why = "pytensor.link.numba.dispatch", "an address in the code cannot be cached"
        symbols = functools.partial(_later, "kernels.scipy_symbols")
        yield package, Patch(f"{package}.scalar", "wrap_cython_function", symbols("by_name"), why)
        yield (
            package,
            Patch(
                f"{package}.basic:numba_funcify_and_cache_key", ScalarOp, symbols("with_key"), why
            ),
        )


def _clients() -> Iterator[tuple[str, Patch]]:
    why = "remember what is done to a model's graph before it is compiled"
    core, helpers = "pymc.model.core", "pymc.pytensorf"
    for target, name, replacement in (
        (helpers, "rewrite_graph", model_steps.rewrite_graph),
        (core, "gradient", model_steps.gradient),
        ("pytensor", "grad", model_steps.gradient),
        (f"{core}:Model", "dlogp", model_steps.remembering),
        (f"{core}:Model", "logp", lambda stock: collecting_less()(stock)),
        (f"{core}:ValueGradFunction", "__init__", model_steps.remembering),
    ):
        # Not on "pymc", which is half imported when its import of PyTensor installs the shim.
        yield core, Patch(target, name, replacement, why)
    for target, name, replacement in (
        ("pytensor.graph", "rewrite_graph", model_steps.rewrite_graph),
        ("pytensor.gradient", "grad", model_steps.gradient),
        ("pytensor.tensor", "grad", model_steps.gradient),
        ("nutpie.compile_pymc", "_make_functions", model_steps.remembering),
    ):
        yield "nutpie.compile_pymc", Patch(target, name, replacement, why)
    why, callbacks = "these take seconds to compile", "kernels.nutpie_callbacks"
    for name, ours in (
        ("_make_c_logp_func", "make_logp"),
        ("_make_c_expand_func", "make_expansion"),
    ):
        yield (
            "nutpie.compile_pymc",
            Patch("nutpie.compile_pymc", name, _later(callbacks, ours), why),
        )


def deferred() -> list[tuple[str, Patch]]:
    """What is applied once some module is imported. A target that is missing is skipped."""
    return [*_backends(), *_clients()]
