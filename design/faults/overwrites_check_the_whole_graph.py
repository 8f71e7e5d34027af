"""After each op that is made in-place, all others and the whole graph are checked again."""

import cProfile

import numpy as np
import pytensor
import pytensor.tensor as pt


def calls(count):
    states = [pytensor.shared(np.random.default_rng(0)) for _ in range(count)]
    following, draws = zip(*(pt.random.normal(rng=s).owner.outputs for s in states), strict=True)
    updates = dict(zip(states, following, strict=True))
    mode = pytensor.Mode("py", None).including("random_make_inplace")
    (profile := cProfile.Profile()).runcall(pytensor.function, [], list(draws), mode, updates)
    return sum(entry.callcount for entry in profile.getstats())


calls(2)  # The first run imports modules.
assert calls(80) < 2.3 * calls(40)
