"""Checking only what has changed gives stock's verdict on every replacement."""

import random
from collections import Counter

import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.destroyhandler import DestroyHandler
from pytensor.graph.features import ReplaceValidate
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import InconsistencyError

import pytensor_compat as pc
from pytensor_compat.upstream.lines import Supervisor


class Step(Op):
    def __init__(self, **aliases):
        vars(self).update(aliases)

    def make_node(self, *inputs):
        return Apply(self, inputs, [pt.dvector(), pt.dvector()])

    def perform(self, *arguments):
        raise NotImplementedError


PLAIN = [Step(), Step(), Step(view_map={0: [0]}), Step(view_map={1: [1]})]
OVERWRITING = [
    Step(destroy_map={0: [0]}),
    Step(destroy_map={0: [1]}, view_map={1: [0]}),
    Step(destroy_map={0: [0], 1: [1]}),
    Step(destroy_map={0: [0]}, destroyhandler_tolerate_same=[(0, 1)]),
    Step(destroy_map={0: [0]}, destroyhandler_tolerate_aliased=[(0, 1)]),
]


def history(seed):
    """Make random replacements. Note each verdict, and all that the handler then tells."""
    r, inputs = random.Random(seed), [pt.dvector() for _ in range(4)]
    made = [*inputs, pt.specify_shape(pt.constant([1.0, 2.0]), 2)]

    def apply(op, operands):
        made.extend(outputs := op(*operands))
        return outputs

    for _ in range(25):
        apply(r.choice(PLAIN), r.choices(made[-14:], k=2))
    features = [ReplaceValidate(), DestroyHandler(), Supervisor(inputs[:2])]
    graph = FunctionGraph(inputs, r.sample(made[-30:], 6), features=features, clone=False)
    for _ in range(60):
        node = r.choice(
            [v for v in made if v in graph.variables and v.owner and v is not made[4]]
        ).owner
        usable = [v for v in made if v in graph.variables and node.outputs[0] not in ancestors([v])]
        usable = [v for v in usable if node.outputs[1] not in ancestors([v])]
        operands = [r.choice(usable) if r.random() < 0.2 else given for given in node.inputs]
        new = apply(r.choice(OVERWRITING + PLAIN[1:]), operands)
        try:
            graph.replace_all_validate(list(zip(node.outputs, new, strict=True)))
            verdict = "sound"
        except InconsistencyError:
            verdict = "refused"
        place = {variable: at for at, variable in enumerate(made)}
        table = graph.destroy_handler.root_destroyer
        yield (
            verdict,
            {place.get(root): place[node.outputs[0]] for root, node in table.items()},
            [bool(graph.destroyers(variable)) for variable in made] if r.random() < 0.5 else None,
            [place.get(node.outputs[0]) for node in graph.toposort()] if r.random() < 0.5 else None,
        )


@pytest.mark.parametrize("first", [0, pytest.param(30, marks=pytest.mark.slow)])
def test_random_replacements_get_stocks_verdicts_and_stocks_order(first):
    seeds = range(first, 30 + 10 * first)
    stock = [list(history(seed)) for seed in seeds]
    pc.install()
    for seed, expected in zip(seeds, stock, strict=True):
        assert list(history(seed)) == expected, seed
    verdicts = Counter(step[0] for steps in stock for step in steps)
    assert min(verdicts["sound"], verdicts["refused"]) > 10 * len(seeds)
