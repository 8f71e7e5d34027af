"""Each feature, and what it relies on beyond the names that it imports or patches.

A feature is off too if its own module fails to import, or if the target of one of its patches
is missing. ``shim.patches.FEATURES`` ties gates to both, and ``shim.switch.states`` lists them.
"""

from __future__ import annotations

from pytensor_compat.upstream import numba_needs, nutpie_protocol
from pytensor_compat.upstream.gate import Gate


def _query_of_a_mode() -> object:
    from pytensor.compile.mode import Mode

    return Mode("py", "fast_compile")._optimizer


FROZEN_OPS = Gate("frozen ops")
COMPILES = Gate("watching compiles", _query_of_a_mode, after=FROZEN_OPS)

BLOCKWISE_SHAPES = Gate(
    "fix: Blockwise shapes and pickles",
    "pytensor.tensor.blockwise:Blockwise._create_node_gufunc",
    after=FROZEN_OPS,
)
PUSHED_OUT_SUMS = Gate("fix: sums pushed out of a Scan")
PUSHED_OUT_STATES = Gate("fix: states pushed out of a Scan")
LOST_BOUNDS = Gate("fix: bounds of slices and masks")
FUSED_WRITES = Gate("fix: writes fused into a loop")
SAMPLERS = Gate("fix: Numba's samplers", after=COMPILES)
OLD_REWRITES = Gate("fix: roots of squares, and logs of softmax")
EXACT_CONSTANTS = Gate("fix: merging constants")
RANDOM_GRADIENTS = Gate("fix: gradients through draws", after=FROZEN_OPS)
RANDOM_BATCHES = Gate(
    "fix: vectorizing draws", "pytensor.graph.replace:_vectorize_node.register", after=FROZEN_OPS
)
DEEP_GRAPHS = Gate("fix: deep graphs", after=FROZEN_OPS)
C_LOOP_IMPORT = Gate("fix: needless import of the C loop")
UNUSED_OUTPUTS = Gate("fix: unused outputs", after=COMPILES)
CONSTANT_LOOPS = Gate("fix: loops over constants", after=COMPILES)
NUMBA_CORE_SHAPES = Gate(
    "fix: nested Blockwise under Numba",
    "pytensor.tensor.rewriting.numba:introduce_explicit_core_shape_blockwise.fn",
    after=COMPILES,
)

IMPORTS = Gate("scaling: taking in nodes")
MERGING = Gate("scaling: merging wide nodes")
CONNECTIONS = Gate("scaling: gradients of wide nodes")
STATIC_SHAPES = Gate("scaling: static shapes")
STEP_METHODS = Gate("scaling: choosing samplers")
JOINT_GRADIENT = Gate("scaling: one gradient for all variables")
OVERWRITES = Gate("scaling: checking in-place ops")

LATE_FOLDING = Gate("late folding", after=COMPILES)

KEYS = Gate("keys of the cache", "pytensor:config._config_var_dict", after=COMPILES)
PYMC = Gate("watching PyMC's long steps", after=COMPILES)

KERNELS = Gate("kernels", numba_needs.to_run, after=KEYS)
NUTPIE = Gate("nutpie", nutpie_protocol.is_tested, after=KERNELS)
PROFILES = Gate("profiles", after=KERNELS)

DIAGNOSIS = Gate("names in errors", after=COMPILES)
NUTPIE_DIAGNOSIS = Gate("why nutpie stopped", after=DIAGNOSIS)

VERIFIED_NUTPIE = Gate("verifying nutpie", after=COMPILES)
