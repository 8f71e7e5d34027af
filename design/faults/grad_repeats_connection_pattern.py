"""`grad` works out a node's whole connection pattern again for each of its inputs."""

import cProfile

import pytensor
import pytensor.tensor as pt


def calls(count):
    inputs = [pt.dscalar() for _ in range(count)]
    cost = pt.stack(inputs).sum()
    (profile := cProfile.Profile()).runcall(pytensor.grad, cost, inputs)
    return sum(entry.callcount for entry in profile.getstats())


calls(2)  # The first run imports modules.
assert calls(400) < 2.3 * calls(200)
