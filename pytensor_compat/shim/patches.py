"""Each attribute and handler that the shim replaces, under the feature that it belongs to.

The passes that it adds are in `sequence`, and `subclasses` covers what subclasses override.
Each feature imports its own modules, so that one which fails takes no other with it.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pytensor_compat.collector import collecting_less
from pytensor_compat.options import Options
from pytensor_compat.patching import Replacement, Undo, constant, set_attribute, set_handler
from pytensor_compat.progress import showing
from pytensor_compat.upstream import gates, targets
from pytensor_compat.upstream.backends import DISPATCHERS
from pytensor_compat.upstream.gate import Gate


class Patch(NamedTuple):
    """``target`` is a class, ``module`` or ``module:object``. With a class for ``name``, the
    object is a singledispatch function, and its handler for that class is replaced."""

    target: str | type
    name: str | type
    replacement: Replacement
    why: str
    adds: bool = False

    def apply(self) -> Undo:
        target = pkgutil.resolve_name(self.target) if isinstance(self.target, str) else self.target
        if isinstance(self.name, type):
            return set_handler(target, self.name, self.replacement)
        if not self.adds:
            getattr(target, self.name)  # To raise if it is gone.
        return set_attribute(target, self.name, self.replacement)


class Feature(NamedTuple):
    """Patches that are applied once the module ``when`` is imported.

    ``loads`` lists our modules that are imported, and the gate asked, only at the first use.
    """

    gate: Gate
    patches: Callable[[], Iterable[Patch]] = tuple
    when: str = "pytensor"
    option: str | None = None
    loads: tuple[str, ...] = ()

    def wanted(self, options: Options) -> bool:
        return self.option is None or getattr(options, self.option)


def _later(gate: Gate, module: str, name: str) -> Replacement:
    """A replacement from a module that imports Numba, which is loaded at the first call."""

    def replacement(stock: Callable[..., object]) -> Callable[..., object]:
        @functools.cache
        def replaced() -> Callable[..., object]:
            ours = gate.load(f"pytensor_compat.{module}")
            return stock if ours is None else getattr(ours, name)(stock)

        return lambda *arguments, **keywords: replaced()(*arguments, **keywords)

    return replacement


def _frozen_ops() -> Iterator[Patch]:
    from pytensor_compat.conversion.freezing import body_from
    from pytensor_compat.ops import holding, inlining
    from pytensor_compat.ops.view import view_of
    from pytensor_compat.shim import subclasses
    from pytensor_compat.upstream import lines

    gates.FROZEN_OPS.undo.callback(holding.release_stock_ops)
    for family in lines.HOLDERS:
        gates.FROZEN_OPS.undo.callback(subclasses.cover(family))
        for name, replacement, why in holding.attributes(family):
            yield Patch(family, name, replacement, why, adds=name in holding.ADDED)
    sharing, why = inlining.through_sealed_nodes, "a replaced graph must not share a view's nodes"
    yield Patch("pytensor.graph.replace", "truncated_graph_inputs", sharing, why)
    if lines.FREEZES_INNER_GRAPHS:
        why = "upstream's interning takes -0.0 for 0.0, and drops names"
        freeze = constant(lambda fgraph: view_of(body_from(fgraph)))
        yield Patch("pytensor.graph.fg:FunctionGraph", "freeze", freeze, why)
        yield Patch("pytensor.graph.fg:FrozenFunctionGraph", "from_io", inlining.from_io, why)


def _backend(package: str) -> Iterator[Patch]:
    from pytensor.compile.builders import OpFromGraph
    from pytensor.scan.op import Scan

    from pytensor_compat.ops.private_clones import on_private_clone
    from pytensor_compat.upstream import lines

    why = "this backend rewrites the graph in place"
    for name in DISPATCHERS[package] if lines.REWRITES_WHILE_LINKING else ():
        for cls in (OpFromGraph, Scan):
            yield Patch(f"{package}.basic:{name}", cls, on_private_clone, why)


def _compiles() -> Iterator[Patch]:
    from pytensor_compat.shim import compiling, rewriter
    from pytensor_compat.upstream.lines import FunctionMaker

    yield Patch("pytensor.compile.mode:Mode", "optimizer", rewriter.optimizer, "add our passes")
    yield Patch(FunctionMaker, "prepare_fgraph", compiling.prepare_fgraph, "start a record")
    yield Patch(FunctionMaker, "create", compiling.create, "carry the mode inward, and verify")


def _blockwise_shapes() -> Iterator[Patch]:
    from pytensor_compat.ops import batching

    for name, replacement, why in batching.ATTRIBUTES:
        yield Patch("pytensor.tensor.blockwise:Blockwise", name, replacement, why)


def _exact_constants() -> Iterator[Patch]:
    from pytensor_compat.fixes import exact_constants
    from pytensor_compat.upstream import lines

    why = "merge constants only if their bytes agree"
    same = constant(exact_constants.same_signature)
    yield Patch("pytensor.tensor.variable:TensorConstantSignature", "__eq__", same, why)
    if lines.ScalarConstantSignature is not None:
        yield Patch(lines.ScalarConstantSignature, "__eq__", same, why)
    else:
        exact = constant(exact_constants.scalar_merge_signature)
        yield Patch("pytensor.scalar.basic:ScalarConstant", "merge_signature", exact, why)


def _pushed_out_sums() -> Iterator[Patch]:
    from pytensor_compat.fixes.pushed_out_sums import of_two_terms_only
    from pytensor_compat.upstream import lines

    yield Patch(lines.SCAN_PUSH_OUT_ADD, "fn", of_two_terms_only, "it drops a sum's third term")


def _pushed_out_states() -> Iterator[Patch]:
    from pytensor_compat.fixes.pushed_out_states import of_plain_outputs_only
    from pytensor_compat.upstream import lines

    yield Patch(lines.SCAN_PUSH_OUT_NON_SEQ, "fn", of_plain_outputs_only, "it drops a state's row")


def _lost_bounds() -> Iterator[Patch]:
    from pytensor_compat.fixes import lost_bounds as fix
    from pytensor_compat.upstream import lines

    home, why = "pytensor.tensor.rewriting.subtensor", "it hides an index that is out of range"
    yield Patch(f"{home}:bool_idx_to_nonzero", "fn", fix.with_masks_checked, why)
    if lines.MERGE_INDEX is not None:
        yield Patch(lines.MERGE_INDEX, "fn", fix.within_slices_only, why)


def _fused_writes() -> Iterator[Patch]:
    from pytensor_compat.fixes.fused_writes import of_safe_nodes_only
    from pytensor_compat.upstream import lines

    if lines.FAULTY_FUSER:
        why = "it makes a set of an increment"
        yield Patch(lines.FAULTY_FUSER, lines.FUSER_INDICES, of_safe_nodes_only, why)


def _old_rewrites() -> Iterator[Patch]:
    from pytensor_compat.fixes import old_rewrites as fix
    from pytensor_compat.upstream import lines

    if lines.HAS_OLD_REWRITES:
        home, why = "pytensor.tensor.rewriting", "it gives a wrong number"
        yield Patch(f"{home}.special:local_logsoftmax_grad", "fn", fix.with_full_weights, why)
        yield Patch(f"{home}.math:local_sqrt_sqr", "fn", fix.root_of_square, why)


def _random_gradients() -> Iterator[Patch]:
    from pytensor_compat.fixes import random_gradients as fix
    from pytensor_compat.upstream import lines

    why = "an inner graph may draw numbers"
    yield Patch(fix.Scan, lines.PULLBACK, fix.replayed_gradient, why)
    yield Patch(fix.OpFromGraph, lines.PULLBACK, fix.ignoring_generators, why)
    if lines.GeneratorVariable is not None:
        yield Patch(lines.GeneratorVariable, "copy", constant(fix.copy_generator), why, adds=True)


def _random_batches() -> Iterator[Patch]:
    from pytensor.compile.builders import OpFromGraph

    from pytensor_compat.fixes import random_batches as fix

    why = "an inner graph may draw numbers"
    yield Patch(targets.VECTORIZE_NODE, OpFromGraph, fix.vectorize_body, why)
    yield Patch(targets.VECTORIZE_NODE, fix.Scan, fix.vectorize_loop, why)


def _deep_graphs() -> Iterator[Patch]:
    from pytensor_compat.ops import deep_graphs as fix
    from pytensor_compat.upstream import lines

    why = "a deep graph overflows the pickler's stack"
    yield Patch(lines.FunctionMaker, "__getstate__", fix.nodes_first(fix.maker_outputs), why)
    if not lines.FREEZES_INNER_GRAPHS:
        in_order = fix.nodes_first(fix.scalar_outputs)
        yield Patch("pytensor.scalar.basic:ScalarInnerGraphOp", "__getstate__", in_order, why)
    for module in lines.RECURSIVE_CLONERS:
        yield Patch(module, "rebuild_collect_shared", fix.with_room_to_recurse, "cloning recurses")


def _c_loop_import() -> Iterator[Patch]:
    from pytensor_compat.fixes.c_loop_import import make_vm

    yield Patch("pytensor.link.vm:VMLinker", "make_vm", make_vm, "skip a slow import")


def _imports() -> Iterator[Patch]:
    from pytensor_compat.scaling.imports import with_nearest_blockers

    yield Patch("pytensor.graph.fg", "toposort", with_nearest_blockers, "it copies all variables")


def _merging() -> Iterator[Patch]:
    from pytensor_compat.scaling.merging import MergeFeature, unless_sole_client

    yield Patch(MergeFeature, "process_node", unless_sole_client, "it sorts all inputs")


def _connections() -> Iterator[Patch]:
    from pytensor_compat.scaling.connections import keeping_patterns, once_for_each_node

    why = "it asks for a node's pattern once for each input"
    yield Patch("pytensor.gradient", targets.FIND_CONNECTIONS, keeping_patterns(), why)
    yield Patch("pytensor.gradient", targets.NODE_TO_PATTERN, once_for_each_node, why)


def _static_shapes() -> Iterator[Patch]:
    from pytensor_compat.scaling.static_shapes import of_what_matters

    for module in ("basic", "random.op", "reshape"):
        home = f"pytensor.tensor.{module}"
        yield Patch(home, "infer_static_shape", of_what_matters, "it copies all ancestors")


def _overwrites() -> Iterator[Patch]:
    from pytensor_compat.scaling import overwrites as ours
    from pytensor_compat.upstream import destroy_handler, lines

    gates.OVERWRITES.undo.callback(ours.ledgers.clear)
    handler, why = ours.DestroyHandler, "it checks the whole graph after each replacement"
    yield Patch(handler, "on_import", ours.noting_inputs, why)
    yield Patch(handler, "on_prune", ours.noting_inputs, why)
    yield Patch(handler, "on_change_input", ours.noting_old_and_new, why)
    yield Patch(handler, "refresh_droot_impact", constant(ours.refresh), why)
    yield Patch(handler, "root_destroyer", constant(ours.ROOT_DESTROYER), why, adds=True)
    yield Patch(handler, destroy_handler.VALIDATE, ours.of_changes_only, why)
    yield Patch(lines.Supervisor, destroy_handler.VALIDATE, ours.of_all_at_once, why)


def _late_folding() -> Iterator[Patch]:
    from pytensor_compat.late_folding import held, passes  # noqa: F401  # To fail now.

    for cls in held.GENERATORS:
        yield Patch(cls, "do_constant_folding", held.unless_held, "keep these symbolic")


def _step_methods() -> Iterator[Patch]:
    from pytensor_compat.scaling.step_methods import GradientProbe

    yield Patch("pymc.sampling.mcmc", "tg", GradientProbe, "it takes a gradient for each variable")


def _joint_gradient() -> Iterator[Patch]:
    from pytensor_compat.scaling.joint_gradient import in_one_pass

    yield Patch("pymc.model.core", "gradient", in_one_pass, "it walks the model for each variable")


def _long_step(target: str, name: str, activity: str) -> Patch:
    def replacement(stock: Callable[..., object]) -> Callable[..., object]:
        return showing(activity)(collecting_less()(stock))

    return Patch(target, name, replacement, "show progress, and collect garbage less often")


def _pymc() -> Iterator[Patch]:
    core = "pymc.model.core"
    yield _long_step(f"{core}:Model", "logp", "building the log density")
    yield _long_step(f"{core}:Model", "dlogp", "taking the gradient")
    yield _long_step(f"{core}:ValueGradFunction", "__init__", "taking the gradient")


def _pymc_sampling() -> Iterator[Patch]:
    yield _long_step("pymc.sampling.mcmc", "assign_step_methods", "choosing samplers")


def _kernels() -> Iterator[Patch]:
    from pytensor_compat.shim import compiling

    linker = "pytensor.link.numba.linker:NumbaLinker"
    yield Patch(linker, "fgraph_convert", compiling.fgraph_convert, "reuse a kernel")
    yield Patch(linker, "jit_compile", compiling.jit_compile, "a kernel is compiled already")


def _scipy_symbols() -> Iterator[Patch]:
    from pytensor.scalar.basic import ScalarOp

    from pytensor_compat.upstream import lines

    if lines.BAKES_SCIPY_POINTERS:
        package, why = "pytensor.link.numba.dispatch", "an address in the code cannot be cached"
        ours = functools.partial(_later, gates.KERNELS, "upstream.scipy_symbols")
        yield Patch(f"{package}.scalar", "wrap_cython_function", ours("by_name"), why)
        yield Patch(f"{package}.basic:numba_funcify_and_cache_key", ScalarOp, ours("with_key"), why)


def _nutpie() -> Iterator[Patch]:
    nutpie = "nutpie.compile_pymc"
    yield _long_step(nutpie, targets.NUTPIE_FUNCTIONS, "taking the gradient")
    why = "these take seconds to compile"
    ours = functools.partial(_later, gates.NUTPIE, "kernels.nutpie_callbacks")
    yield Patch(nutpie, targets.NUTPIE_LOGP, ours("make_logp"), why)
    yield Patch(nutpie, targets.NUTPIE_EXPAND, ours("make_expansion"), why)
    yield Patch(nutpie, targets.NUTPIE_NUMBA_MODEL, ours("compile_model"), "prepare new data too")
    yield _long_step(nutpie, targets.NUTPIE_NUMBA_MODEL, "making the sampler's functions")
    yield Patch("numba", "cfunc", ours("cfunc"), "our callbacks are machine code already")


def _diagnosis() -> Iterator[Patch]:
    from pytensor_compat.diagnosis import calls
    from pytensor_compat.upstream import lines

    for module in lines.ERROR_RAISERS:
        yield Patch(module, "raise_with_op", calls.raise_with_op, "name the variables at fault")


def _nutpie_diagnosis() -> Iterator[Patch]:
    from pytensor_compat.diagnosis import sampling

    model, why = "nutpie.compile_pymc:CompiledPyMCModel", "the sampler reports only a status"
    yield Patch(model, targets.NUTPIE_SAMPLER, sampling.make_sampler, why)


def _verified_nutpie() -> Iterator[Patch]:
    from pytensor_compat.shim import verifying

    nutpie, why = "nutpie.compile_pymc", "nutpie never calls a function, so verify has to"
    yield Patch(nutpie, targets.NUTPIE_FUNCTIONS, verifying.nutpie_functions, why)
    yield Patch(nutpie, targets.NUTPIE_NUMBA_MODEL, verifying.nutpie_callbacks, why)


FEATURES = (
    Feature(gates.FROZEN_OPS, _frozen_ops),
    *(Feature(gates.FROZEN_OPS, functools.partial(_backend, name), name) for name in DISPATCHERS),
    Feature(gates.COMPILES, _compiles),
    Feature(gates.BLOCKWISE_SHAPES, _blockwise_shapes),
    Feature(gates.EXACT_CONSTANTS, _exact_constants),
    Feature(gates.PUSHED_OUT_SUMS, _pushed_out_sums),
    Feature(gates.PUSHED_OUT_STATES, _pushed_out_states),
    Feature(gates.LOST_BOUNDS, _lost_bounds),
    Feature(gates.FUSED_WRITES, _fused_writes),
    Feature(gates.SAMPLERS, loads=("fixes.numba_samplers",)),
    Feature(gates.OLD_REWRITES, _old_rewrites),
    Feature(gates.RANDOM_GRADIENTS, _random_gradients),
    Feature(gates.RANDOM_BATCHES, _random_batches),
    Feature(gates.DEEP_GRAPHS, _deep_graphs),
    Feature(gates.C_LOOP_IMPORT, _c_loop_import),
    Feature(gates.UNUSED_OUTPUTS, loads=("fixes.unused_outputs",)),
    Feature(gates.CONSTANT_LOOPS, loads=("fixes.constant_loops",)),
    Feature(gates.NUMBA_CORE_SHAPES, loads=("fixes.numba_core_shapes",)),
    Feature(gates.DIAGNOSIS, _diagnosis, loads=("diagnosis.finding",)),
    Feature(gates.NUTPIE_DIAGNOSIS, _nutpie_diagnosis, "nutpie.compile_pymc"),
    # Whatever the options, since patches of one target must be undone in reverse order.
    Feature(gates.VERIFIED_NUTPIE, _verified_nutpie, "nutpie.compile_pymc"),
    Feature(gates.LATE_FOLDING, _late_folding, option="late_folding"),
    Feature(gates.KEYS, option="reuse"),
    Feature(gates.IMPORTS, _imports, option="reuse"),
    Feature(gates.MERGING, _merging, option="reuse"),
    Feature(gates.CONNECTIONS, _connections, option="reuse"),
    Feature(gates.STATIC_SHAPES, _static_shapes, option="reuse"),
    Feature(gates.OVERWRITES, _overwrites, option="reuse"),
    # Not on "pymc", which is half imported when its import of PyTensor installs the shim.
    Feature(gates.PYMC, _pymc, "pymc.model.core", "reuse"),
    Feature(gates.PYMC, _pymc_sampling, "pymc.sampling.mcmc", "reuse"),
    Feature(gates.STEP_METHODS, _step_methods, "pymc.sampling.mcmc", "reuse"),
    Feature(gates.JOINT_GRADIENT, _joint_gradient, "pymc.model.core", "reuse"),
    Feature(gates.KERNELS, _kernels, option="reuse", loads=("kernels.linking",)),
    Feature(
        gates.KERNELS,
        _scipy_symbols,
        "pytensor.link.numba.dispatch",
        "reuse",
        loads=("upstream.scipy_symbols",),
    ),
    Feature(
        gates.NUTPIE, _nutpie, "nutpie.compile_pymc", "reuse", loads=("kernels.nutpie_callbacks",)
    ),
    Feature(gates.PROFILES, option="reuse", loads=("profiling.stats", "profiling.subjects")),
)
