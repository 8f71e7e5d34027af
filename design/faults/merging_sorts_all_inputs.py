"""When one input of a node changes, the search for its duplicates sorts all of its inputs."""

import cProfile

import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeFeature


def calls(count):
    terms = [pt.exp(pt.dscalar()) for _ in range(count)]
    graph = FunctionGraph(outputs=[pt.stack(terms)], features=[MergeFeature()], clone=False)
    pairs = [(term, pt.sin(*term.owner.inputs)) for term in terms]
    (profile := cProfile.Profile()).runcall(graph.replace_all, pairs)
    return sum(entry.callcount for entry in profile.getstats())


calls(2)  # The first run imports modules.
assert calls(200) < 2.3 * calls(100)
