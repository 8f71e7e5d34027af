"""Each `Alloc` copies and rewrites all that its shape depends on: in a gradient, the model."""

import cProfile

import pytensor.tensor as pt


def calls(count):
    vectors = [pt.dvector(shape=(3,)) for _ in range(count)]
    gradient = pt.ones_like(pt.add(*(pt.exp(vector).sum() for vector in vectors))) * pt.dvector()
    (profile := cProfile.Profile()).runcall(lambda: [pt.zeros(gradient.shape) for _ in vectors])
    return sum(entry.callcount for entry in profile.getstats())


calls(2)  # The first run imports modules.
assert calls(40) < 2.3 * calls(20)
