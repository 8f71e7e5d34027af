"""The private names that the shim's table of patches replaces."""

VECTORIZE_NODE = "pytensor.graph.replace:_vectorize_node"
NUTPIE_FUNCTIONS = "_make_functions"
NUTPIE_SAMPLER = "_make_sampler"
NUTPIE_LOGP = "_make_c_logp_func"
NUTPIE_EXPAND = "_make_c_expand_func"
NUTPIE_NUMBA_MODEL = "_compile_pymc_model_numba"
