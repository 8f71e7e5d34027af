"""Random graphs for the kernels' differential test, each with values for its inputs.

A graph is built from the top: each method of `Builder` is asked for a shape and a dtype, and
asks for its operands in turn. So shapes always fit, unless a case wants an error.
"""

import contextlib
import math
import random
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.sparse
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.io import In, Out
from pytensor.gradient import DisconnectedType, NullTypeGradError
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.ifelse import ifelse
from pytensor.raise_op import Assert
from pytensor.scan.utils import until
from pytensor.tensor.blockwise import Blockwise

from tests.support import loop

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float32", "float64", "complex64", "complex128"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 1e-300, 40.0, -40.0, 750.0, -750.0]
LARGEST = 6000
SHORT = 12


def _positive(x):
    return x * x + np.asarray(0.25, x.dtype)


UNARY = {
    "b": [pt.invert],
    "i": [pt.neg, pt.abs, pt.sqr, pt.invert, pt.sign],
    "u": [pt.sqr, pt.invert],
    "c": [pt.neg, pt.conj, pt.sqr],
    "f": [
        *(pt.neg, pt.abs, pt.sqr, pt.exp, pt.expm1, pt.tanh, pt.sigmoid, pt.softplus, pt.sin),
        *(pt.cos, pt.arctan, pt.erf, pt.erfc, pt.exp, pt.sigmoid, pt.log, pt.log1p),
        lambda x: pt.log(_positive(x)),
        lambda x: pt.log1p(_positive(x)),
        lambda x: pt.sqrt(_positive(x)),
        lambda x: pt.gammaln(_positive(x)),
        lambda x: pt.psi(_positive(x)),
        lambda x: pt.log1mexp(-_positive(x)),
        lambda x: pt.reciprocal(_positive(x)),
        lambda x: x**3,
    ],
}
_ARITHMETIC = [pt.add, pt.sub, pt.mul]
_WHOLE = [*_ARITHMETIC, pt.maximum, pt.minimum, pt.and_, pt.or_, pt.xor]
_WHOLE += [lambda x, y: x // (y | 1), lambda x, y: x % (y | 1)]
BINARY = {
    "b": [pt.and_, pt.or_, pt.xor],
    "i": [*_WHOLE, pt.int_div],
    "u": _WHOLE,
    "c": _ARITHMETIC,
    "f": [
        *_ARITHMETIC * 3,
        *(pt.maximum, pt.minimum, pt.logaddexp, pt.true_div),
        lambda x, y: x / _positive(y),
        lambda x, y: _positive(x) ** pt.tanh(y),
    ],
}
#: Each takes a generator, a parameter and a size.
DRAWS = [
    lambda rng, x, size: pt.random.normal(x, 2.0, size=size, rng=rng),
    lambda rng, x, size: pt.random.normal(0.5, _positive(x), size=size, rng=rng),
    lambda rng, x, size: pt.random.uniform(x, x + 2, size=size, rng=rng),
    lambda rng, x, size: pt.random.exponential(_positive(x), size=size, rng=rng),
    lambda rng, x, size: pt.random.gamma(_positive(x), scale=2.0, size=size, rng=rng),
    lambda rng, x, size: pt.random.poisson(pt.sigmoid(x) * 20, size=size, rng=rng),
]


class OwnOp(Op):
    """A user's op, which takes a length from its output's type and a factor from a constant."""

    __props__ = ()

    def make_node(self, x, shape, factor):
        factor = pt.constant(np.asarray(factor, x.dtype))
        return Apply(self, [x, factor], [pt.tensor(dtype=x.dtype, shape=shape)])

    def perform(self, node, inputs, outputs):
        head = tuple(slice(n) for n in node.outputs[0].type.shape)
        outputs[0][0] = np.asarray(inputs[0][head] * node.inputs[1].data)

    def connection_pattern(self, node):
        return [[True], [False]]

    def pullback(self, inputs, outputs, cotangents):
        (x, factor), head = inputs, tuple(slice(n) for n in outputs[0].type.shape)
        return [pt.zeros_like(x)[head].set(cotangents[0] * factor), DisconnectedType()()]

    L_op = pullback


class Term(NamedTuple):
    variable: object
    shape: tuple[int, ...]


class Case(NamedTuple):
    """The arguments of ``pytensor.function``, and a value for each input, shared ones too."""

    inputs: list
    outputs: list
    updates: dict
    values: dict
    #: The relative tolerance, if the graph allows less than its dtypes do in general.
    tolerance: float | None = None


def _kind(dtype):
    return np.dtype(dtype).kind


def _well_conditioned(x, n):
    """A symmetric, positive definite matrix from any square one."""
    x = pt.tanh(x)
    return (x + x.mT) / 2 + np.eye(n, dtype=x.dtype) * (n + 1)


class Builder:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.values, self.updates = {}, {}
        #: What a leaf may be, besides a new input.
        self.scope = []
        self.is_closed = self.has_special_values = self.has_bad_indices = False
        self.tolerance, self.own_ops = None, 0
        #: The chances that an input's type has a short length, and a long one.
        self.static = self.pick((1, 0), (1, 0), (1, 1), (1, 0.5), (0.5, 0.5), (0, 0))

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def length(self, beside=()):
        """A length that can join some others without making an array too large."""
        low, high = self.pick(*[(2, 5)] * 9, (0, 1), (1, 1), *[(6, 70)] * 3, *[(190, 1300)] * 2)
        return min(self.random.randint(low, high), max(LARGEST // (math.prod(beside) or 1), 2))

    def shape(self, ndim=None):
        shape = []
        for _ in range(self.pick(0, 1, 1, 1, 1, 2, 2, 3) if ndim is None else ndim):
            shape.append(self.length(shape))
        self.random.shuffle(shape)
        return tuple(shape)

    def small(self):
        return self.pick(1, 2, 2, 3, 3, 4, 5, 9, 17)

    def dtype(self):
        return self.pick(*DTYPES, "float32", "int64") if self.chance(0.35) else "float64"

    def float_dtype(self):
        return "float32" if self.chance(0.1) else "float64"

    def array(self, shape, dtype):
        kind = _kind(dtype)
        if kind in "biu":
            low, high = {"b": (0, 2), "i": (-9, 10), "u": (0, 12)}[kind]
            return np.asarray(self.numbers.integers(low, high, shape), dtype)
        array = np.asarray(self.numbers.normal(size=shape))
        if kind == "c":
            array = array + 1j * self.numbers.normal(size=shape)
        elif self.has_special_values:
            special = self.numbers.choice(SPECIAL, shape)
            array = np.where(self.numbers.random(shape) < 0.1, special, array)
        return np.asarray(array, dtype)

    def given(self, value):
        """An input, a shared variable or a constant with this value."""
        if self.is_closed or self.chance(0.3):
            return pt.constant(value)
        name = f"x{len(self.values)}"
        known = tuple(n if self.chance(self.static[n > SHORT]) else None for n in value.shape)
        if self.chance(0.15):
            variable = pytensor.shared(value, name, shape=known)
        else:
            variable = pt.tensor(name, dtype=value.dtype, shape=known)
        self.values[variable] = value
        return variable

    def integer(self, value):
        return self.given(np.asarray(value, "int64")) if self.chance(0.3) else value

    def indices(self, shape, length):
        dtype = self.pick("int64", "int64", "int64", "int32", "int16", "uint32")
        found = self.numbers.integers(0 if dtype == "uint32" else -length, length, shape)
        if self.has_bad_indices and found.size and self.chance(0.6):
            outside = [length, length + 40, *[-length - 1] * (dtype != "uint32")]
            found.flat[self.pick(0, -1, self.random.randrange(found.size))] = self.pick(*outside)
        return self.given(np.asarray(np.sort(found) if self.chance(0.3) else found, dtype))

    def leaf(self, shape, dtype):
        fitting = [t for t in self.scope if t.shape == shape and t.variable.dtype == dtype]
        if fitting and self.chance(0.6):
            return self.pick(*fitting).variable
        self.scope.append(Term(self.given(self.array(shape, dtype)), shape))
        return self.scope[-1].variable

    def tensor(self, shape, dtype, depth):
        if depth <= 0:
            return self.leaf(shape, dtype)
        makers = [self.unary, self.binary] * 4 + [self.converted, self.chosen, self.view]
        makers += [self.reduced, self.gathered, self.scattered] * 2 + [self.view, self.joined]
        makers += [self.product, self.pick(self.filled, self.reshaped, self.wrapped, self.lazy)]
        makers += [self.own] * self.own_ops
        made = self.pick(*makers)(shape, dtype, depth - self.pick(1, 1, 2))
        if made is None:
            return self.tensor(shape, dtype, depth)
        self.scope.append(Term(made.astype(dtype), shape))
        return self.scope[-1].variable

    def broadcast(self, shape, dtype, depth):
        """An operand that may lack some axes."""
        lacking = [axis for axis in range(len(shape)) if self.chance(0.3)]
        rest = tuple(n for axis, n in enumerate(shape) if axis not in lacking)
        return pt.expand_dims(self.tensor(rest, dtype, depth), lacking)

    def unary(self, shape, dtype, depth):
        return self.pick(*UNARY[_kind(dtype)])(self.tensor(shape, dtype, depth))

    def binary(self, shape, dtype, depth):
        operands = [self.tensor(shape, dtype, depth), self.broadcast(shape, dtype, depth)]
        self.random.shuffle(operands)
        return self.pick(*BINARY[_kind(dtype)])(*operands)

    def converted(self, shape, dtype, depth):
        """Never from a float to an integer, which has no defined result out of range."""
        allowed = {"c": "biufc", "f": "biuf"}.get(_kind(dtype), "biu")
        source = self.pick(*(name for name in DTYPES if _kind(name) in allowed))
        return self.tensor(shape, source, depth)

    def chosen(self, shape, dtype, depth):
        source = self.pick("float64", "float64", "int64")
        compare = self.pick(pt.lt, pt.ge, pt.eq, pt.neq, pt.gt)
        condition = compare(self.leaf(shape, source), self.broadcast(shape, source, 0))
        return pt.switch(condition, *(self.broadcast(shape, dtype, depth) for _ in range(2)))

    def view(self, shape, dtype, depth):
        if len(shape) > 1 and self.chance(0.4):
            order = self.random.sample(range(len(shape)), len(shape))
            permuted = self.tensor(tuple(shape[axis] for axis in order), dtype, depth)
            return permuted.transpose(np.argsort(order).tolist())
        whole, entries = self.region(shape)
        return self.tensor(whole, dtype, depth)[entries]

    def region(self, shape):
        """A larger shape, and the basic index that picks ``shape`` out of it."""
        whole, entries = [], []
        for n in shape:
            before, after = self.pick(0, 0, 1, 2), self.pick(0, 0, 1, 3)
            if self.chance(0.2):
                step = self.pick(-1, -1, 2, -2)
                whole.append(n * abs(step))
                entries.append(slice(None, None, self.integer(step)))
            else:
                whole.append(before + n + after)
                stop = self.pick(-after or None, self.integer(before + n))
                entries.append(slice(self.integer(before) if before else None, stop))
        if len(shape) < 3 and self.chance(0.4 if shape else 1):
            at, n = self.random.randint(0, len(shape)), self.random.randint(1, 4)
            whole.insert(at, n)
            entries.insert(at, self.integer(self.random.randrange(-n, n)))
        return tuple(whole), tuple(entries)

    def reduced(self, shape, dtype, depth):
        if len(shape) > 2:
            return None
        whole = [(n, False) for n in shape]
        for _ in range(self.pick(1, 1, 1, min(2, 3 - len(shape)))):
            length = self.length([n for n, _ in whole])
            whole.insert(self.random.randint(0, len(whole)), (length, True))
        lengths, axes = tuple(n for n, _ in whole), [i for i, (_, go) in enumerate(whole) if go]
        extremes = [pt.max, pt.min] if all(lengths) or self.chance(0.1) else []
        by_kind = {
            "b": [pt.all, pt.any],
            "c": [pt.sum],
            "f": [pt.sum, pt.sum, pt.sum, *extremes, *[pt.logsumexp, pt.mean] * all(lengths)],
        }
        operand = self.tensor(lengths, dtype, depth)
        if _kind(dtype) == "f" and self.chance(0.1):
            return (1 + pt.tanh(operand) / 8).prod(axes)
        if dtype == "int64" and all(lengths) and self.chance(0.2):
            return pt.argmax(self.leaf(lengths, "float64"), axes)
        return self.pick(*by_kind.get(_kind(dtype), [pt.sum, pt.prod, *extremes]))(operand, axes)

    def gathered(self, shape, dtype, depth):
        if not shape:
            return None
        axis, n = self.random.randrange(len(shape)), self.length(shape[1:]) or 1
        before, after = shape[:axis], shape[axis + 1 :]
        entries, lengths = [self.indices(shape[axis], n)], [n]
        if len(shape) < 3 and self.chance(0.15):
            lengths.append(self.small())
            entries.append(self.indices(shape[axis], lengths[1]))
        elif after and self.chance(0.15):
            entries, after = [self.indices((shape[axis], after[0]), n)], after[1:]
        source = self.tensor((*before, *lengths, *after), dtype, depth)
        return source[(*[slice(None)] * axis, *entries)]

    def scattered(self, shape, dtype, depth):
        if not shape or not all(shape):
            return None
        axis, adds = self.random.randrange(len(shape)), dtype != "bool" and self.chance(0.7)
        if self.chance(0.4):
            start = self.random.randrange(shape[axis])
            entry, lengths = self.pick(
                (self.integer(start), []),
                (slice(self.integer(start), None), [shape[axis] - start]),
                (slice(None, start), [start]),
                (slice(None, None, -1), [shape[axis]]),
            )
        elif adds:
            lengths = [self.length(shape[:axis] + shape[axis + 1 :])]
            entry = self.indices(lengths[0], shape[axis])
        else:
            lengths = [self.random.randint(0, shape[axis])]
            entry = self.given(self.numbers.permutation(shape[axis])[: lengths[0]])
        target = pt.zeros(shape, dtype) if self.chance(0.3) else self.tensor(shape, dtype, depth)
        part = self.broadcast((*shape[:axis], *lengths, *shape[axis + 1 :]), dtype, depth)
        write = pt.inc_subtensor if adds else pt.set_subtensor
        return write(target[(*[slice(None)] * axis, entry)], part)

    def joined(self, shape, dtype, depth):
        if not shape:
            return None
        axis = self.random.randrange(len(shape))
        before, n, after = shape[:axis], shape[axis], shape[axis + 1 :]
        if 0 < n < 4 and self.chance(0.5):
            return pt.stack([self.tensor(before + after, dtype, depth) for _ in range(n)], axis)
        cuts = sorted(self.random.randint(0, n) for _ in range(self.pick(1, 1, 2)))
        lengths = np.diff([0, *cuts, n]).tolist()
        parts = [self.tensor((*before, length, *after), dtype, depth) for length in lengths]
        return pt.concatenate(parts, axis - len(shape) * self.chance(0.3))

    def product(self, shape, dtype, depth):
        if len(shape) > 2 or _kind(dtype) != "f":
            return None
        n, split = self.length(shape), 1 if len(shape) == 2 else self.pick(0, len(shape))
        left = self.tensor((*shape[:split], n), dtype, depth)
        return pt.dot(left, self.tensor((n, *shape[split:]), dtype, depth))

    def filled(self, shape, dtype, depth):
        return pt.alloc(self.broadcast(shape, dtype, depth), *map(self.integer, shape))

    def reshaped(self, shape, dtype, depth):
        if shape and _kind(dtype) in "if" and self.chance(0.4):
            return pt.cumsum(self.tensor(shape, dtype, depth), self.random.randrange(len(shape)))
        source = self.pick((math.prod(shape),), shape[::-1])
        return self.tensor(source, dtype, depth).reshape(shape)

    def own(self, shape, dtype, depth):
        if _kind(dtype) != "f" or not shape:
            return None
        operand = self.tensor(tuple(n + self.pick(0, 1, 3) for n in shape), dtype, depth)
        return OwnOp()(operand, shape, self.pick(0.5, 1.5, -2.5))

    def lazy(self, shape, dtype, depth):
        branches = [pt.specify_shape(self.tensor(shape, dtype, depth), shape) for _ in range(2)]
        return ifelse(self.leaf((), "float64") > 0, *branches)

    @contextlib.contextmanager
    def inside(self, terms, is_closed=False):
        """What is built in an inner graph is not seen outside."""
        outer = self.scope, self.is_closed
        self.scope, self.is_closed = list(terms), is_closed or self.is_closed
        yield
        self.scope, self.is_closed = outer

    def inner_op(self, inputs, outputs, dtype, depth):
        """An OpFromGraph between values of these shapes."""
        terms = [Term(pt.tensor(dtype=dtype, shape=shape), shape) for shape in inputs]
        with self.inside(terms, is_closed=True):
            results = [self.mixture(terms, shape, dtype, depth) for shape in outputs]
        return OpFromGraph([term.variable for term in terms], results)

    def wrapped(self, shape, dtype, depth):
        if _kind(dtype) != "f":
            return None
        return self.inner_op([shape], [shape], dtype, depth)(self.tensor(shape, dtype, depth))

    def adapted(self, term, shape):
        """A value that depends on a term, and broadcasts to ``shape``."""
        x, own = term
        if own == shape and len(own) in (1, 2) and own[-1] < 20 and self.chance(0.4):
            return x @ self.leaf((own[-1],) * 2, x.dtype)
        if own == shape or not own:
            return x
        if len(own) == len(shape) == 1 and self.chance(0.6):
            return self.leaf((*shape, *own), x.dtype) @ x
        if all(own) and self.chance(0.5):
            return self.pick(x.max(), pt.logsumexp(x), x[(-1,) * len(own)])
        return x.sum()

    def mixture(self, terms, shape, dtype, depth):
        """A value of moderate size that depends on all the terms."""
        total = self.tensor(shape, dtype, depth)
        for term in terms:
            part = self.adapted(Term(term.variable.astype(dtype), term.shape), shape)
            total = self.pick(pt.add, pt.add, pt.sub, pt.mul)(total, part * self.leaf((), dtype))
        squashed = self.pick(pt.tanh, pt.sigmoid, pt.arctan)(total)
        return pt.specify_shape(squashed.astype(dtype), shape)

    def generator(self):
        value = np.random.default_rng(self.random.randrange(1000))
        variable = pytensor.shared(value, f"rng{len(self.values)}")
        self.values[variable] = value
        return variable

    def draw(self, rng, shape, depth):
        """The next generator, and a draw."""
        size = shape if self.chance(0.6) else None
        parameter = (self.tensor if size is None else self.broadcast)(shape, "float64", depth)
        # For NaN, Numba's gamma sampler never returns.
        parameter = pt.switch(pt.isnan(parameter), 0, pt.tanh(parameter))
        following, value = self.pick(*DRAWS)(rng, parameter, size).owner.outputs
        return following, value.astype("float64")

    def core_shape(self):
        return self.pick((), (), (), (self.small(),), (self.small(),), (self.pick(2, 3),) * 2)

    def scan(self, dtype, outer=(), may_draw=True):
        """The outputs of a loop, each with its shape if the loop runs to its end."""
        steps = self.pick(1, 2, 3, 4) if outer else self.pick(0, 1, 2, 3, 5, 5, 8, 8, 13, 40, 270)
        usual = self.core_shape()
        shapes, sequences, states, taps = [], [], [], []
        for _ in range(self.pick(0, 1, 1, 1, 2)):
            shape = self.pick(usual, usual, self.core_shape())
            own = self.pick([0], [0], [0], [-1, 0], [-2, 1], [1])
            length = steps + max(*own, 0) - min(*own, 0) + self.pick(0, 0, 2)
            sequence = self.tensor((length, *shape), dtype, self.pick(0, 0, 1))
            sequences.append({"input": sequence, "taps": own})
            taps += [shape] * len(own)
        for _ in range(self.pick(0, 1, 1, 1, 1, 2, 2)):
            shape = self.pick(usual, usual, self.core_shape())
            own = self.pick([-1], [-1], [-1], [-2, -1], [-3, -1], [-2])
            first = shape if own == [-1] else (-own[0], *shape)
            start = pt.specify_shape(self.tensor(first, dtype, self.pick(0, 0, 1)), first)
            states.append({"initial": start, "taps": own})
            shapes.append(shape)
            taps += [shape] * len(own)
        n_mapped = self.pick(0, 0, 1) if states else 1
        shapes += [self.pick(usual, self.core_shape()) for _ in range(n_mapped)]
        rng = self.generator() if may_draw and not outer and self.chance(0.12) else None
        counts, stops = self.chance(0.2), not outer and self.chance(0.12)
        extra = [pt.zeros((), self.pick("int64", "int32"))] * counts + [rng] * (rng is not None)

        def step(*given):
            terms = [*map(Term, given, taps), *outer]
            with self.inside(terms):
                if not outer and self.chance(0.1):
                    terms += self.scan(dtype, terms[:2] or [Term(self.leaf((), dtype), ())])
                if rng is not None:
                    following, noise = self.draw(given[-1], usual, 0)
                    terms.append(Term(noise, usual))
                if counts:
                    count, table = given[len(taps)], self.leaf((steps + 1, *usual), dtype)
                    terms.append(Term(table[count], usual))
                results = [self.step_result(terms, shape, dtype) for shape in shapes]
            results += [count + np.ones((), count.dtype)] if counts else []
            results += [following] if rng is not None else []
            return (results, until(results[0].sum() > 0.6)) if stops else results

        made = loop(
            step,
            sequences=sequences,
            outputs_info=[*states, *[None] * n_mapped, *extra],
            n_steps=self.given(np.asarray(steps)) if not steps else self.integer(steps),
            go_backwards=self.chance(0.15),
            truncate_gradient=self.pick(*[-1] * 9, 2),
            return_list=True,
        )
        if rng is not None:
            self.updates[rng] = made[-1]
        return [Term(v, (steps, *shape)) for v, shape in zip(made, shapes, strict=False)]

    def step_result(self, terms, shape, dtype):
        alike = [t.variable for t in terms if t.shape == shape and t.variable.dtype == dtype]
        if alike and self.chance(0.12):  # The step passes on a view of one of its inputs.
            passed = self.pick(*alike)
            return pt.specify_shape(self.pick(passed, passed[::-1] if shape else passed), shape)
        if len(shape) == 2 and shape[0] == shape[1] and self.chance(0.4):
            square = self.mixture(terms, shape, dtype, 0)
            return pt.specify_shape(self.solved(square, square, shape[0]).astype(dtype), shape)
        used = [term for term in terms if self.chance(0.8)] or terms[:1]
        return self.mixture(used, shape, dtype, self.pick(0, 0, 1, 2))

    def solved(self, square, right, n, b_ndim=2):
        """Linear algebra on a matrix. Now and then that is not positive definite."""
        linalg, lower = pt.linalg, self.chance(0.6)
        matrix = _well_conditioned(square, n) * self.pick(*[1] * 14, -1)
        options = {"b_ndim": b_ndim}
        return self.pick(
            lambda: linalg.solve(matrix, right, **options),
            lambda: linalg.solve(matrix, right, assume_a="pos", **options),
            lambda: linalg.solve_triangular(matrix, right, lower=lower, **options),
            lambda: linalg.solve_triangular(matrix.mT, right, unit_diagonal=True, **options),
            lambda: linalg.cho_solve((linalg.cholesky(matrix), True), right, **options),
            lambda: linalg.solve_triangular(
                linalg.cholesky(matrix, lower=lower), right, lower=lower, **options
            ),
        )()

    def blockwise(self, dtype):
        batch = self.pick(*[(self.length((9, 9)),)] * 3, (self.small(), self.pick(1, 2, 3)))
        n, m = self.small(), self.small()

        def batched(*core, whole=False):
            lacking = [axis for axis in range(len(batch)) if not whole and self.chance(0.3)]
            rest = [length for axis, length in enumerate(batch) if axis not in lacking]
            return pt.expand_dims(self.tensor((*rest, *core), dtype, self.pick(0, 0, 1)), lacking)

        def own_graph():
            inputs, outputs = ([self.core_shape() for _ in range(self.pick(1, 2))] for _ in "io")
            names = (
                ",".join(f"({','.join(f'n{length}' for length in shape)})" for shape in side)
                for side in (inputs, outputs)
            )
            op = Blockwise(self.inner_op(inputs, outputs, dtype, 1), signature="->".join(names))
            return op(*(batched(*shape) for shape in inputs), return_list=True)

        def vectorized():
            x = pt.tensor(dtype=dtype, shape=(n,))
            with self.inside([Term(x, (n,))], is_closed=True):
                core = self.pick(self.scattered, self.joined, self.reshaped)((n,), dtype, 0) * x
            return [pytensor.graph.vectorize_graph(core, {x: batched(n, whole=True)})]

        def convolved():
            mode = self.pick("full", "valid")
            return [pt.signal.convolve1d(batched(n + m + self.pick(0, 40)), batched(m), mode)]

        def factored():
            matrix = _well_conditioned(batched(n, n), n)
            return [self.pick(pt.linalg.cholesky, pt.linalg.inv, pt.linalg.det)(matrix)]

        return self.pick(
            *(own_graph, own_graph, vectorized, convolved, factored),
            lambda: [batched(self.small(), n) @ batched(n, m)],
            lambda: [self.solved(batched(n, n), batched(n), n, 1)],
            lambda: [self.solved(batched(n, n), batched(n, m), n)],
        )()

    def gradients(self, outputs):
        """Of a weighted sum, so that a mix-up of elements shows."""
        cost = pt.add(*(pt.sin(output).sum() for output in outputs))
        used = set(ancestors([cost]))
        floats = [v for v in self.values if v in used and "float" in getattr(v, "dtype", "")]
        wanted = self.random.sample(floats, min(len(floats), 3))
        with contextlib.suppress(NullTypeGradError, NotImplementedError):
            return [cost, *pt.grad(cost, wanted, disconnected_inputs="ignore")]
        return [cost]


def plain(b):
    b.has_special_values = b.chance(0.15)
    shape, dtype = b.shape(), b.dtype()
    return [b.tensor(shape, dtype, b.pick(1, 2, 2, 3, 3)) for _ in range(b.pick(1, 1, 2))]


def gradient(b):
    return b.gradients([b.tensor(b.shape(b.pick(1, 1, 2)), b.float_dtype(), b.pick(2, 3))])


def error(b):
    shape = (b.length() + 2, *b.shape(b.pick(0, 1)))
    x, n = b.tensor(shape, "float64", 1), pt.lscalar("n")
    b.values[n] = np.asarray(shape[0])
    faulty = b.pick(
        lambda: x + x[: n - 1],
        lambda: x * x[n - 1 :],
        lambda: x[n],
        lambda: x[n].inc(1.5),
        lambda: x[1:].set(x[:n]),
        lambda: pt.specify_shape(x, (n + 1, *shape[1:])),
        lambda: pt.alloc(x.sum(), -n),
        lambda: Assert("too long")(x, n < 0),
        lambda: pt.dot(x.T, x[: n - 1]),
        lambda: pt.concatenate([x[None], x[None, : n - 1]]),
        lambda: loop(lambda i, s: s + x[i].sum(), **_counting(n + 1)),
        lambda: loop(lambda i, s: Assert("in a step")(s + x.sum(), i < 1), **_counting(n)),
    )()
    return [pt.tanh(faulty), b.tensor(shape, "float64", 1)]


def _counting(n):
    return {"sequences": [pt.arange(n)], "outputs_info": [pt.zeros((), "float64")]}


def scan(b):
    outputs = []
    for trace, (steps, *_) in b.scan(b.float_dtype()):
        parts = [trace, trace, trace[-2:], trace[1:], *[trace[-1]] * 2 * bool(steps)]
        outputs += [b.pick(*parts)] if not outputs or b.chance(0.7) else []
    return outputs


def scan_gradient(b):
    traces = b.scan(b.float_dtype(), may_draw=False)
    return b.gradients([t[-1] if shape[0] and b.chance(0.4) else t for t, shape in traces])


def blockwise(b):
    outputs = b.blockwise(b.float_dtype())
    return b.gradients(outputs) if b.chance(0.4) else outputs


def draws(b):
    shape, first = b.shape(b.pick(0, 1, 1, 2)), b.generator()
    rng, outputs = first, []
    for _ in range(b.pick(1, 2)):
        rng, value = b.draw(rng, shape, b.pick(0, 1))
        b.scope.append(Term(value, shape))
        outputs.append(value + b.broadcast(shape, "float64", 1))
    if b.chance(0.8):
        b.updates[first] = rng
    return outputs


def sparse_values(b):
    rows, columns, form = b.pick(1, 1, 3, 40), b.pick(1, 2, 5), b.pick("csr", "csc")
    dense = b.array((rows, columns), "float64") * (b.numbers.random((rows, columns)) < 0.6)
    value = getattr(scipy.sparse, f"{form}_matrix")(dense)
    if (source := b.pick("input", "constant", "parts")) == "input":
        matrix = sparse.matrix(form, "matrix", "float64")
        b.values[matrix] = value
    elif source == "constant":
        matrix = sparse.as_sparse_variable(value)
    else:
        data = b.tensor((), "float64", 1)[None] if value.nnz == 1 else None
        data = b.tensor((value.nnz,), "float64", 1) if data is None else data
        structure = value.indices, value.indptr, np.array(value.shape, "int32")
        matrix = sparse.CSM(form)(data, *structure)
    return [
        b.pick(
            lambda: matrix,
            lambda: matrix.T,
            lambda: sparse.dense_from_sparse(matrix) * b.tensor(dense.shape, "float64", 1),
            lambda: sparse.structured_dot(matrix, b.tensor((columns, 2), "float64", 1)),
            lambda: pt.exp(sparse.csm_data(matrix)),
        )()
    ]


def own_ops(b):
    b.own_ops = 12
    return b.pick(plain, gradient, scan, scan)(b)


def bad_indices(b):
    """Whichever index is out of range, every output needs it."""
    b.has_bad_indices, shape = True, b.shape(b.pick(1, 1, 2))
    shape = tuple(n or 2 for n in shape)
    groups, n = b.pick(2, 3, 30), b.pick(1, 3, 9, 70)

    def in_a_step(i, total):
        return total + pt.tanh(effects[i]).sum()

    effects = b.leaf((groups, *shape[1:]), "float64")
    output = b.pick(
        lambda: b.gathered(shape, "float64", 0),
        lambda: b.scattered(shape, "float64", 0),
        lambda: pt.exp(effects[b.indices(n, groups)]).sum(0),
        lambda: effects[abs(b.indices(n, groups)) + b.integer(b.pick(0, 1))],
        lambda: b.leaf((n, groups), "float64")[pt.arange(n), b.indices(n, groups)],
        lambda: pt.inc_subtensor(effects[b.indices(n, groups)], 1.5, ignore_duplicates=True),
        lambda: ifelse(b.leaf((), "float64") > -9, effects[b.indices(n, groups)].sum(), 0.0),
        lambda: loop(in_a_step, sequences=b.indices(n, groups), outputs_info=pt.zeros(())),
    )()
    return b.gradients([output])[-1:] if b.chance(0.3) else [pt.tanh(output)]


def single_sums(b):
    """Long sums of float32 terms of one sign, where a float32 total loses several digits."""
    b.tolerance, n, k = 2e-6, b.pick(3000, 5001), b.pick(1, 2, 3, 20)

    def terms(*shape):
        return b.given(np.full(shape, b.pick(0.1, 0.7, 1.1), "float32"))

    return [
        b.pick(
            lambda: b.pick(pt.sum, pt.mean)(terms(n, k) * terms(k), b.pick(0, None)),
            lambda: (terms(k, n) * terms(n)).sum(b.pick(1, None)),
            lambda: pt.sqrt(terms(5)[b.indices(n, 5)] * terms(n)).sum(),
            lambda: pt.signal.convolve1d(terms(n + b.pick(3, 40)), terms(n), "valid"),
            lambda: loop(lambda row: row.sum(), sequences=terms(k, n)),
        )()
    ]


def in_place(b):
    """A Scan whose steps change a few elements of their states."""
    n, k, steps = b.pick(2, 3, 40), b.pick(2, 3), b.pick(1, 2, 5)

    def updated(at, state, other):
        value = pt.tanh(other[at[1], 0] + state[at[0], -1])
        flat, inner = state.ravel(), {"sequences": at, "outputs_info": state}
        return b.pick(
            lambda: state[at[0], 1].inc(value),
            lambda: state[at].inc(value),
            lambda: state.T[0, at[0]].set(value).T,
            lambda: flat[at[0]].inc(value).reshape((n, k)),
            lambda: pt.inc_subtensor(state[at], value, ignore_duplicates=True),
            lambda: loop(lambda i, s: s[i, 0].inc(s[i, 1]), **inner)[-1],
            lambda: state[at[0]].inc(value)[::-1],
            lambda: state[at[0]].inc(value)[:, ::-1],
            lambda: other[at[0], 0].inc(value),
            lambda: other,
        )()

    def step(at, *states):
        results = [updated(at, state, b.pick(*states)) for state in states]
        return [pt.specify_shape(result, (n, k)) for result in results]

    starts = [pt.specify_shape(b.tensor((n, k), "float64", b.pick(0, 1)), (n, k)) for _ in "ab"]
    starts, indices = starts[: b.pick(1, 2)], b.indices((steps, 2), n)
    traces = loop(step, sequences=indices, outputs_info=starts, return_list=True)
    return [*(b.pick(t[-1], t[-1], t[-1], t) for t in traces), *starts[: b.pick(0, 0, 1)]]


def covariances(b):
    """Uses of a dense matrix's factor, and their gradients."""
    n, dtype = b.pick(0, 1, 3, *[13, 14, 20, 33] * 3, 170), b.float_dtype()
    linalg, lower, batch = pt.linalg, b.chance(0.7), b.pick(*[()] * 7, (2,))
    square, noise = b.leaf((*batch, n, n), dtype), _positive(b.leaf((n,), dtype))
    matrix = b.pick(_well_conditioned(square, n), pt.tanh(square) + np.eye(n, dtype=dtype) * 2 * n)
    matrix += b.pick(
        pt.diag(noise), pt.eye(n, dtype=dtype) * noise.sum(), pt.tri(n, dtype=dtype) / 8
    )
    factor = linalg.cholesky(matrix * b.pick(*[1] * 14, -1), lower=lower)
    left = factor if lower else factor.mT

    def sides():
        return b.leaf((n, b.pick(1, 1, 3, 14)), dtype)

    def squares():
        given = b.pick(sides(), b.leaf((n,), dtype))
        white = linalg.solve_triangular(left, given, lower=True, b_ndim=given.ndim)
        total = (white**2).sum(-given.ndim)
        return b.pick(total, pt.log1p(total), (white**3).sum()).sum()

    def log_determinant():
        return pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum() * b.pick(1, b.leaf((), dtype))

    others = [
        lambda: pt.sin(left @ sides()).sum(),
        lambda: pt.sin(left @ b.leaf((n,), dtype)[:, None]).sum(),
        lambda: (b.pick(factor, pt.tril(factor, b.pick(-1, 2))) * b.leaf((n, n), dtype)).sum(),
        lambda: (pt.diagonal(factor, axis1=-2, axis2=-1) * b.leaf((n,), dtype)).sum(),
        lambda: linalg.cho_solve((factor, lower), sides(), b_ndim=2).sum(),
    ]
    terms = [squares, log_determinant] * b.pick(0, 1, 1)
    terms += b.random.sample([squares, *others], b.pick(0, 0, 1) if terms else b.pick(1, 1, 2))
    cost = pt.add(*(term() * b.pick(1, -0.5) for term in terms))
    wanted = [v for v in ancestors([cost]) if v in b.values and v.dtype == dtype]
    return [cost, *pt.grad(cost, [matrix, *wanted][b.pick(0, 1) if wanted else 0 :])]


def short_axes(b):
    """Rows, with several short axes on either side of them."""
    b.static, b.has_special_values = b.pick((1, 0), (1, 0), (1, 1)), b.chance(0.05)
    shape = [b.pick(1, 2, 2, 3, 3, 4, 7, 12) for _ in range(b.pick(1, 1, 2, 2, 3))]
    shape.insert(b.random.randint(0, len(shape)), b.pick(0, 13, 16, 21, 35, 70))
    b.length = lambda beside=(): b.pick(2, 2, 3, 4, 5, 19)
    dtype = b.float_dtype() if b.chance(0.85) else b.dtype()
    outputs = [b.tensor(tuple(shape), dtype, b.pick(2, 3)) for _ in range(b.pick(1, 1, 2))]
    if _kind(dtype) == "f" and b.chance(0.35):
        return b.gradients(outputs)
    axes = b.random.sample(range(len(shape)), b.random.randint(1, len(shape)))
    return [b.pick(output, output.sum(axes)) for output in outputs]


def rows(b):
    """Many steps over the same rows, as a likelihood has, with some that mix rows in between."""
    n, k, groups = b.pick(0, 1, 2, 7, 9, 12, 33, 70), b.pick(2, 3, 4), b.pick(2, 5)
    dtype, b.has_special_values = b.float_dtype(), b.chance(0.05)
    vectors, matrices = [b.leaf((n,), dtype)], [b.leaf((n, k), dtype)]
    index, design = b.indices(n, groups), pt.constant(b.array((n, 2), dtype))

    def v():
        return b.pick(*vectors[-3:], b.leaf((n,), dtype))

    def m():
        return b.pick(*matrices[-3:], matrices[-1])

    def small(*shape):
        return b.leaf(shape, dtype)

    def by_group():
        return pt.zeros(groups, dtype)[index].inc(v())

    to_vector = [
        *[lambda: b.pick(pt.sum, pt.max, pt.logsumexp, pt.mean)(m(), 1)] * 4,
        lambda: m()[:, b.integer(k - 1)] * v(),
        lambda: pt.tanh(v() + small(groups)[index]),
        lambda: pt.sigmoid(design @ small(2) + v()),
        lambda: v() - b.pick(v().sum(), v()[::-1], by_group()[index]) / 8,
        lambda: pt.switch((m() > -9).all(), v(), 0),
    ]
    to_matrix = [
        lambda: pt.tanh(v()[:, None] * small(k) + m()),
        lambda: pt.special.softmax(m() + v()[:, None], axis=1),
        lambda: pt.concatenate([m()[:, 1:], v()[:, None]], 1),
        lambda: pt.concatenate(pt.split(m(), [1, k - 1], axis=1)[::-1], 1),
        lambda: m()[:, 1:].inc(b.pick(m()[:, :-1], v()[:, None], small(k - 1))),
        lambda: m()[:, 0].set(b.pick(v(), small(1), small())),
        lambda: pt.sin(m()[:, ::-1]) * small(groups, k)[index],
        lambda: m() - b.pick(m().sum(0), m()[::-1], m()[:, ::-1]) / 8,
        lambda: pt.alloc(b.pick(v()[:, None], small(k), small()), b.integer(n), k)[:, 0].inc(v()),
        lambda: m()[1:].inc(pt.tanh(m()[:-1])),
    ]
    for _ in range(b.pick(3, 5, 8)):
        made, makers = b.pick((vectors, to_vector), (matrices, to_matrix))
        made.append(b.pick(*makers)().astype(dtype))
    if b.chance(0.4):
        return b.gradients([vectors[-1], matrices[-1]])
    ends = [v, m, by_group, lambda: m().sum(0), lambda: design.T @ v(), lambda: m()[:, :1]]
    last = b.pick(pt.sum, pt.max, lambda x: (x > 0).any())(matrices[-1] + vectors[-1][:, None])
    return [last, *(b.pick(*ends)() for _ in range(b.pick(0, 1, 2)))]


#: Each family of graphs, and its share.
FAMILIES = {
    plain: 9,
    gradient: 3,
    scan: 3,
    scan_gradient: 2,
    blockwise: 2,
    error: 1,
    draws: 1,
    sparse_values: 1,
    rows: 3,
    short_axes: 4,
    covariances: 1,
    own_ops: 1,
    bad_indices: 1,
    single_sums: 0.5,
    in_place: 1,
}
NAMES = {family.__name__: family for family in FAMILIES}


def family_of(seed):
    return random.Random(f"family {seed}").choices(list(NAMES), FAMILIES.values())[0]


def case(seed, family):
    b = Builder(seed)
    outputs = NAMES[family](b)
    used = set(ancestors([*outputs, *b.updates.values()]))
    inputs = []
    for variable, value in b.values.items():
        is_dense = isinstance(value, np.ndarray)
        if variable not in used:
            continue
        if not hasattr(variable, "get_value"):
            inputs.append(In(variable, mutable=is_dense and b.chance(0.2)))
        elif is_dense and _kind(value.dtype) == "f" and b.chance(0.6):
            b.updates[variable] = variable * np.asarray(0.75, value.dtype)
    outputs = [Out(v, borrow=b.chance(0.3)) for v in outputs]
    return Case(inputs, outputs, b.updates, b.values, b.tolerance)
