"""Random graphs over tables that have repeated rows and groups, with sums and other uses mixed."""

import random
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt

GROUPS, WIDTH = 6, 3


class Case(NamedTuple):
    """``shared`` has a second value for each shared variable, to change it to."""

    inputs: list
    values: list
    outputs: list
    shared: dict


class _Table:
    """Data with one number of rows, and the vectors and matrices of rows made from them so far."""

    def __init__(self, builder, count):
        self.builder, self.count, self.choose = builder, count, builder.choose
        self.columns, self.vectors, self.matrices = {}, [], []
        self.is_discrete = builder.chance(0.5)
        self.length = self.column("group").shape[0] if builder.chance(0.5) else count

    def _values(self, kind, variant):
        rng, n = self.builder.rng, self.count
        if kind in ("group", "other group", "class"):
            values = rng.integers(WIDTH if kind == "class" else GROUPS, size=n)
            spelled = [values, np.sort(values), values.astype("int32"), values - WIDTH]
            return spelled[variant % 4]
        if kind in ("flag", "count"):
            return rng.integers(2 if kind == "flag" else 4, size=n)
        shape = (n, WIDTH) if kind == "matrix" else n
        values = rng.normal(size=shape)
        if self.is_discrete or variant % 5 == 0:
            values = np.sign(values) * 0.75
        if variant == 1:
            values[rng.integers(n)] = self.builder.odd_number
        return [values, values.astype("float32"), np.asfortranarray(values)][variant % 7 % 3]

    def column(self, kind):
        if kind not in self.columns:
            variant = self.builder.random.randrange(28)
            values = (self._values(kind, variant) for _ in range(2))
            self.columns[kind] = self.builder.datum(*values)
        return self.columns[kind]

    def _floats(self, kind):
        column = self.column(kind)
        return column if self.builder.chance(0.7) else column.astype("float64")

    def vector(self):
        b = self.builder
        if self.vectors and b.chance(0.7):
            return self.choose(self.vectors[-3:])
        return self.choose(
            [
                lambda: self._floats(self.choose(["x", "y", "count", "flag"])) - b.number(),
                lambda: self._floats(self.choose(["x", "y"])) * b.number(),
                lambda: b.parameter(GROUPS)[self.column(self.choose(["group", "other group"]))],
                lambda: b.parameter(GROUPS, WIDTH)[self.column("group"), self.column("class")],
                lambda: self.column("matrix") @ b.parameter(WIDTH),
                lambda: pt.gammaln(self.column("count") + 1.5) * b.number(),
            ]
        )()

    def matrix(self):
        b = self.builder
        if self.matrices and b.chance(0.7):
            return self.choose(self.matrices[-2:])
        return self.choose(
            [
                lambda: self._floats("matrix") - b.parameter(WIDTH),
                lambda: self.column("matrix") @ b.parameter(WIDTH, WIDTH),
                lambda: b.parameter(GROUPS, WIDTH)[self.column("group")],
                lambda: b.parameter(WIDTH, GROUPS)[:, self.column("group")].T,
                lambda: b.parameter(GROUPS)[self.column("group"), None] * b.parameter(WIDTH),
                lambda: b.parameter(GROUPS, WIDTH, 2)[self.column("group"), :, self.column("flag")],
                lambda: b.parameter(WIDTH, GROUPS, 2)[:, self.column("group"), 1].T,
                lambda: self.vector()[:, None] * b.parameter(WIDTH),
            ]
        )()

    def _picked(self):
        return self.matrix()[pt.arange(self.length), self.column("class")]

    def _by_row(self):
        b, v, m = self.builder, self.vector, self.matrix
        return [
            *[lambda: v() + v(), lambda: v() - self._floats("y"), lambda: v() * v()] * 2,
            lambda: v() ** 2,
            lambda: v() * self._floats(self.choose(["x", "count"])),
            lambda: v() / (1 + b.number() ** 2),
            lambda: v() / (2 + v() ** 2),
            lambda: self.choose([pt.tanh, pt.softplus, pt.sin, pt.abs])(v()),
            lambda: pt.switch(self.column("flag"), v(), v()),
            lambda: pt.switch(v() > 0.123, v(), b.number()),
            lambda: v() - v().mean(),
            lambda: v() + pt.alloc(b.number(), self.length),
            lambda: pt.specify_shape(v(), (self.length,)),
            lambda: self.choose([pt.sum, pt.max, pt.logsumexp])(m(), axis=1),
            lambda: m()[:, b.random.randrange(-WIDTH, WIDTH)],
            lambda: m() @ b.parameter(WIDTH),
            self._picked,
            lambda: m() * self.choose([m(), v()[:, None]]),
            lambda: self.choose([pt.special.softmax, pt.cumsum])(m(), axis=1),
            lambda: pt.concatenate([m()[:, 1:], v()[:, None]], axis=1),
            lambda: pt.concatenate([pt.ones((self.length, 1)), m()[:, :0:-1]], axis=1),
            lambda: m()[:, 1:].inc(m()[:, :-1]),
            lambda: m()[:, 0].set(v()),
            lambda: m()[:, [2, 0, 0]],
            self._updated,
            lambda: pt.linalg.solve_triangular(b.triangle(), m().T, lower=True).T,
            lambda: pt.linalg.solve(
                b.triangle() * (2 + pt.tanh(v()))[:, None, None], m(), b_ndim=1
            ),
            lambda: (pt.stack([m(), m()], axis=1) @ m()[:, :, None]).sum((1, 2)),
        ]

    def _updated(self):
        target = self.matrix()[pt.arange(self.length), self.column("class")]
        return self.choose([target.inc, target.set])(self.vector())

    def _by_position(self):
        """Uses for which the order of the rows matters."""
        b, v, m = self.builder, self.vector, self.matrix
        return [
            lambda: pt.cumsum(v()) / self.count,
            lambda: v() * v()[::-1],
            lambda: v() + v()[3],
            lambda: v()[1:].inc(v()[:-1]),
            lambda: v() + v()[self.column("group")],
            lambda: v() + b.parameter(self.count),
            lambda: v() * b.parameter(self.count)[pt.arange(self.length)],
            lambda: v() * (pt.arange(self.length) / self.count),
            lambda: pt.tanh(v()[:, None] - v()).mean(0),
            lambda: pt.special.softmax(m(), axis=0),
            lambda: v() + pt.zeros(GROUPS)[self.column("group")].set(v()).sum(),
        ]

    def grow(self):
        uses = self._by_position() if self.builder.chance(0.05) else self._by_row()
        made = self.choose(uses)()
        (self.vectors if made.ndim == 1 else self.matrices).append(made)

    def end(self):
        b, v, m, group = self.builder, self.vector, self.matrix, self.column("group")
        if b.chance(0.06):
            return self.choose([v, lambda: (v() > 0.123).sum(), lambda: pt.prod(1 + v() / 999)])()
        return self.choose(
            [
                *[lambda: v().sum(), lambda: (v() ** 2).sum()] * 3,
                lambda: m().sum(self.choose([0, None])),
                lambda: v() @ v(),
                lambda: self.column("matrix").T @ v(),
                lambda: m().T @ m(),
                lambda: b.parameter(GROUPS)[group].inc(self.choose([v, b.number])()),
                lambda: pt.zeros((GROUPS, WIDTH))[group].inc(m()),
                lambda: pt.zeros((GROUPS, WIDTH))[group, self.column("class")].inc(v()),
                lambda: pt.switch(self.choose([pt.all, pt.any])(v() > -2.345), v(), 0.5).sum(),
                lambda: self.choose([pt.max, pt.min])(pt.tanh(v())),
            ]
        )()


class _Builder:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.choose = self.random.choice
        self.share_shared = self.choose([0, 0, 0.5, 1])
        self.odd_number = self.choose([np.nan, np.inf, -0.0, 40.0])
        self.case = Case([], [], [], {})

    def chance(self, probability):
        return self.random.random() < probability

    def datum(self, first, second):
        if not self.chance(self.share_shared):
            return pt.constant(first)
        shape = (None, *self.choose([first.shape[1:], [None] * (first.ndim - 1)]))
        self.case.shared[made := pytensor.shared(first, shape=shape)] = second
        return made

    def parameter(self, *shape):
        alike = [given for given in self.case.inputs if given.type.shape == shape]
        if alike and self.chance(0.5):
            return self.choose(alike)
        self.case.inputs.append(pt.tensor(shape=shape))
        self.case.values.append(self.rng.normal(0, 0.7, shape))
        return self.case.inputs[-1]

    def number(self):
        return self.parameter()

    def triangle(self):
        return pt.tril(pt.tanh(self.parameter(WIDTH, WIDTH))) + 2 * np.eye(WIDTH)


def case(seed):
    builder = _Builder(seed)
    outputs, counts = (
        builder.case.outputs,
        builder.random.choices([13, 40, 200, 200, 333, 640], k=2),
    )
    for count in counts[: 1 + builder.chance(0.25)]:
        table = _Table(builder, count)
        for _ in range(builder.random.randrange(5)):
            table.grow()
        outputs += [table.end() for _ in range(1 + builder.chance(0.4))]
    cost = sum(pt.sin(output / 300).sum() for output in outputs)
    if builder.chance(0.6):
        given = builder.case.inputs
        gradients = pt.grad(cost, given, disconnected_inputs="ignore", null_gradients="return")
        outputs += [gradient for gradient in gradients if isinstance(gradient, pt.TensorVariable)]
    return builder.case
