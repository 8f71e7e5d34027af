"""For each node that a FunctionGraph takes in, `toposort` copies the set of all its variables."""

import sys

import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort

sizes = []


def watch(frame, event, argument):
    if event == "call" and frame.f_code is toposort.__code__:
        sizes.append(len(frame.f_locals["blockers"] or ()))


outputs = [pt.exp(pt.dscalar()) for _ in range(100)]
inputs = [output.owner.inputs[0] for output in outputs]
sys.setprofile(watch)
FunctionGraph(inputs, outputs, clone=False)
sys.setprofile(None)
assert max(sizes) < 10
