"""All that differs between PyTensor's release lines, found by feature and not by version."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pytensor
from pytensor.compile import builders
from pytensor.graph import fg, utils
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.optimize import ScipyWrapperOp
from pytensor.tensor.subtensor import indices_from_subtensor


def _find(*places: str) -> Any:
    """The first ``module:name`` that this line has, or None."""
    for place in places:
        module, _, name = place.partition(":")
        try:
            return getattr(import_module(module), name)
        except (ImportError, AttributeError):
            continue
    return None


def _classes(*places: str) -> tuple[type, ...]:
    """Those of the classes that this line has, in a form that ``isinstance`` takes."""
    return tuple(found for place in places if (found := _find(place)) is not None)


VERSION: str = pytensor.__version__
#: For a fault inside a function, which no name gives away.
_RELEASE = tuple(map(int, re.findall(r"\d+", VERSION)[:2]))
IS_SUPPORTED = VERSION in ("2.38.3", "3.0.7", "3.3.8", "3.4.1")

#: From 3.1 on. Before, inner graphs are mutable, and backends rewrite them while linking.
FREEZES_INNER_GRAPHS = hasattr(builders.OpFromGraph, "clone_with_inner_graph")
LEGACY = REWRITES_WHILE_LINKING = not FREEZES_INNER_GRAPHS

#: The families of ops whose graph we hold for them.
HOLDERS: tuple[type, ...] = (builders.OpFromGraph, Scan, ScipyWrapperOp)

#: Upstream's class of the same name as ours. 3.0 keeps one beside the mutable graph.
UpstreamFrozenGraph: Any = getattr(fg, "FrozenFunctionGraph", None)
KEEPS_SECOND_GRAPH = LEGACY and UpstreamFrozenGraph is not None

#: 2.38 hashes a Scan by the C key of its graph, which it computes when it is built.
SCAN_STORES_HASH = UpstreamFrozenGraph is None

#: Before 3.1, Numba reaches SciPy's special functions through a pointer that it cannot cache.
BAKES_SCIPY_POINTERS = LEGACY

#: Whether the search for a Blockwise's core shape, for Numba, gives up at another Blockwise.
MISSES_NESTED_CORE_SHAPES = LEGACY

#: Ops that build their graph when called, and that rewrites know by their class.
SYMBOLIC_OPS = _classes("pytensor.compile.builders:SymbolicOp")

#: Ops whose body only describes work that a backend generates by other means.
LOWERED_OPS = _classes(
    "pytensor.compile.builders:FinalizedOpFromGraph",
    "pytensor.tensor.blockwise:OpWithCoreShape",
    "pytensor.tensor.rewriting.indexed_elemwise:IndexedElemwise",
    "pytensor.tensor.rewriting.fused_elemwise:FusedElemwise",
)

#: The lowered ops that wrap one Elemwise, and take its inputs first.
FUSED_ELEMWISE_OPS = _classes(
    "pytensor.tensor.rewriting.fused_elemwise:FusedElemwise",
    "pytensor.tensor.rewriting.scalarize:ScalarizedElemwise",
    "pytensor.tensor.rewriting.indexed_elemwise:IndexedElemwise",
)

IfElse: type[Op] = _find("pytensor.conditional.op:IfElse", "pytensor.ifelse:IfElse")

LAZY_IF_ELSE = _classes("pytensor.conditional.op:LazyIfElse")
ARRAY_READS = _classes(
    "pytensor.tensor.subtensor:AdvancedSubtensor", "pytensor.tensor.subtensor:AdvancedSubtensor1"
)
ARRAY_WRITES = _classes(
    "pytensor.tensor.subtensor:AdvancedIncSubtensor",
    "pytensor.tensor.subtensor:AdvancedIncSubtensor1",
)

if TYPE_CHECKING:
    from pytensor.compile.maker import FunctionMaker as FunctionMaker
else:
    FunctionMaker = _find(
        "pytensor.compile.maker:FunctionMaker", "pytensor.compile.function.types:FunctionMaker"
    )
#: The modules that raise the error of a call through their own name for ``raise_with_op``.
ERROR_RAISERS = (
    *(f"pytensor.link.{module}" for module in ("basic", "utils", "vm")),
    pytensor.compile.Function.__module__,
)
SCAN_PUSH_OUT_ADD = _find(
    "pytensor.scan.rewriting.push_out:scan_push_out_add",
    "pytensor.scan.rewriting:scan_push_out_add",
)
SCAN_PUSH_OUT_NON_SEQ = _find(
    "pytensor.scan.rewriting.push_out:scan_push_out_non_seq",
    "pytensor.scan.rewriting:scan_push_out_non_seq",
)
MERGE_INDEX = _find("pytensor.tensor.rewriting.subtensor:local_subtensor_merge_integer")
#: The pass that fuses indexed reads and writes into a loop, on the lines where it is faulty.
FAULTY_FUSER = _RELEASE < (3, 4) and _find(
    "pytensor.tensor.rewriting.fused_elemwise:FuseElemwise",
    "pytensor.tensor.rewriting.indexed_elemwise:FuseIndexedElemwise",
)
#: The method by which it finds a node's indices.
FUSER_INDICES = "_extract_idx_axis_pairs"
#: Whether Numba's Cauchy draw, and its choice without replacement, may be the wrong ones.
HAS_OLD_SAMPLERS = _RELEASE < (3, 3)
Supervisor = _find(
    "pytensor.compile.aliasing:Supervisor", "pytensor.compile.function.types:Supervisor"
)
#: The module that has ``add_supervisor_to_fgraph`` and ``insert_deepcopy``.
aliasing = sys.modules[Supervisor.__module__]
#: The modules that call the recursive ``rebuild_collect_shared`` of the legacy lines.
RECURSIVE_CLONERS = [
    module
    for module in (
        "pytensor.compile.builders",
        "pytensor.compile.function.pfunc",
        "pytensor.compile.rebuild",
    )
    if LEGACY and _find(f"{module}:rebuild_collect_shared")
]

GeneratorVariable = _find("pytensor.tensor.random.variable:RandomGeneratorVariable")
ScalarConstantSignature = _find("pytensor.scalar.basic:ScalarConstantSignature")

#: Whether Numba's Scan lets a step overwrite a state that has no trace. 2.38's does not.
SCAN_OVERWRITES_UNTRACED_STATES = UpstreamFrozenGraph is not None
#: 2.38 has wrong rewrites of ``sqrt(sqr(x))`` and of the gradient of ``log(softmax(x))``.
HAS_OLD_REWRITES = not hasattr(TensorVariable, "owner_op")
#: Whether PyTensor evaluates a Scan over constants while compiling.
FOLDS_CONSTANT_LOOPS = "scan_constant_folding" in pytensor.compile.optdb

#: What a variable's tag holds for its own use, where it validates test values.
TAG_MACHINERY = ("attr", "attr_filter") if hasattr(utils, "ValidatingScratchpad") else ()

#: What ``L_op`` is called.
PULLBACK = "pullback" if hasattr(Op, "pullback") else "L_op"


def unnamed(type_: Type) -> Type:
    """The tensor type for a type with named dimensions; any other type as it is."""
    named = getattr(sys.modules.get("pytensor.xtensor.type"), "XTensorType", ())
    return TensorType(type_.dtype, type_.shape) if isinstance(type_, named) else type_


def only_renames(op: object) -> bool:
    """Whether an op only gives names to a tensor's dimensions, changes them or takes them off."""
    return isinstance(op, getattr(sys.modules.get("pytensor.xtensor.basic"), "XTypeCastOp", ()))


def indices_of(node: Apply, first: int = 1) -> Sequence[Any]:
    """What a node indexes by, from its input ``first`` on. 2.38 has inputs for slices and None."""
    given, pattern = node.inputs[first:], getattr(node.op, "idx_list", None)
    return given if pattern is None else indices_from_subtensor(given, pattern)


def linalg_op(name: str) -> type:
    """A linear algebra op's class, wherever this line keeps it."""
    homes: tuple[str, ...] = ("slinalg", "nlinalg")
    if "pytensor.tensor.linalg.summary" in sys.modules:
        homes = (
            "linalg.summary",
            "linalg.inverse",
            "linalg.decomposition.cholesky",
            "linalg.solvers.general",
            "linalg.solvers.triangular",
            "linalg.solvers.psd",
        )
    if (found := _find(*(f"pytensor.tensor.{home}:{name}" for home in homes))) is None:
        raise ImportError(f"PyTensor has no op named {name}")
    return found


def shape_arguments(arguments: Sequence[Any]) -> tuple[Apply, Sequence[Sequence[Variable]]]:
    """The node and shapes among ``infer_shape``'s arguments; older lines put a graph first."""
    return arguments[-2], arguments[-1]


_INFER_SHAPE_TAKES_GRAPH = "fgraph" in inspect.signature(Scan.infer_shape).parameters


def infer_shape(node: Apply, shapes: Sequence[object]) -> Sequence[Sequence[Variable]]:
    """Call an op's ``infer_shape``. Users' ops may keep the older signature on any line."""
    parameters = inspect.signature(node.op.infer_shape).parameters.values()
    if _INFER_SHAPE_TAKES_GRAPH or sum(p.default is p.empty for p in parameters) == 3:
        return node.op.infer_shape(
            fg.FunctionGraph(outputs=node.outputs, clone=False), node, shapes
        )
    return node.op.infer_shape(node, shapes)
