"""A graph as it stands at the cut, just before fusion; and which of our fixes have changed it."""

import contextlib

from pytensor.graph.rewriting.basic import GraphRewriter

import pytensor_compat as pc
from pytensor_compat.shim.patches import FEATURES
from pytensor_compat.upstream import gates

#: The gates of ``fixes/``, and of a Blockwise's shapes.
FIXES = [f.gate for f in FEATURES if f.gate.feature.startswith("fix: ")]
FIXES.remove(gates.C_LOOP_IMPORT)  # It touches no graph.


class Recorder(GraphRewriter):
    """A pass that notes the digest of each graph, with its constants, lengths and sharing."""

    position = 48.99

    def __init__(self):
        self.digests = {}

    def apply(self, fgraph):
        self.digests[fgraph] = pc.freeze(fgraph.inputs, fgraph.outputs, merge=False).digest

    def added_to(self, mode):
        return mode.register((self, self.position))


@contextlib.contextmanager
def with_only(*kept):
    """The shim, with no fix but these."""
    pc.uninstall()
    for gate in FIXES:
        gate.reason = None if gate in kept else "turned off by a test"
    try:
        pc.install()
        yield
    finally:
        pc.uninstall()


def fixes_behind(differs):
    """The names of the fixes that each make ``differs()`` true. None if it is so with no fix."""

    def with_fixes(*kept):
        with with_only(*kept):
            return differs()

    return None if with_fixes() else [gate.feature for gate in FIXES if with_fixes(gate)] or None
