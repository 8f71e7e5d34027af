"""Random small graphs over data, as Python expressions.

In an expression, ``x`` and ``y`` are the inputs, ``n`` is their length, and each other letter
is a constant from `KINDS`.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import graph_replace
from pytensor.raise_op import assert_op

from tests import support


def spiked(*values):
    def make(r, n):
        array = r.uniform(0.5, 2, n)
        array[r.permutation(n)[: len(values)]] = values[:n]
        return array

    return make


def spd(r, n):
    a = r.normal(size=(n, n))
    return a @ a.T + n * np.eye(n)


def one_of(*values):
    return lambda r, n: values[r.integers(len(values))]


# For each letter, the kinds of data that it may stand for. The first is the ordinary one.
VECTORS = {
    "positive": lambda r, n: r.uniform(0.5, 2, n),
    "normal": lambda r, n: r.normal(size=n),
    "unit": lambda r, n: r.uniform(0.05, 0.95, n),
    "negative": lambda r, n: -r.uniform(0.5, 2, n),
    "equal": lambda r, n: np.full(n, r.uniform(0.5, 2)),
    "threes": lambda r, n: np.full(n, 3.0),
    "fixed": lambda r, n: np.linspace(1, 2, n),  # Two letters of this kind are equal.
    "binary": lambda r, n: r.permutation(np.arange(n) % 2).astype(float),
    "has zero": spiked(0.0),
    "has zero and one": spiked(0.0, 1.0),
    "zeros": lambda r, n: np.zeros(n),
    "ones": lambda r, n: np.ones(n),
    "strided": lambda r, n: r.uniform(0.5, 2, 2 * n)[::2],
    "small": lambda r, n: r.uniform(1, 2, n) * 1e-17,
    "overflows exp": lambda r, n: r.uniform(750, 850, n),
    "has nan": spiked(np.nan),
    "has inf": spiked(np.inf),
    "tiny": lambda r, n: r.uniform(1, 2, n) * 1e-170,
    "huge": lambda r, n: r.uniform(1, 2, n) * 1e200,
}
SCALARS = {
    "computed": lambda r, n: np.float64(r.uniform(0.5, 2)),
    "negative": lambda r, n: np.float64(-r.uniform(0.5, 2)),
    "typed": one_of(3, 4, 10, 2.5, 0.1, 0.25, 0.75, 100, 300, -3, 1.5),
    "three": one_of(3.0),
    "four": one_of(4.0),
    "recognised": one_of(0, 0.0, -0.0, 1, 1.0, -1, 2, 2.0, -2, 0.5, -0.5, np.inf, -np.inf),
    "nearly one": one_of(1 + 4e-16, 1 - 2e-16, -1 - 4e-16, np.float32(1 + 2e-7)),
    "extreme": one_of(1e-17, 1e200, 3e200, 1e-170, 800.0),
    "length": lambda r, n: n,
    "bool": one_of(np.True_, np.False_),
    "float32": lambda r, n: np.float32(r.uniform(0.5, 2) * r.choice([1, 1e20])),
    **{
        dtype: lambda r, n, dtype=dtype: np.dtype(dtype).type(r.integers(3, 120))
        for dtype in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}
KINDS = {
    "d": VECTORS,
    "e": VECTORS,
    "a": SCALARS,
    "c": SCALARS,
    "f": {
        "float32": lambda r, n: r.uniform(0.5, 2, n).astype("float32"),
        "large float32": lambda r, n: r.uniform(1e20, 2e20, n).astype("float32"),
    },
    "k": {
        "counts": lambda r, n: r.integers(1, 6, n),
        "counts with zero": lambda r, n: r.permutation(np.arange(n) % 4),
        "binary": lambda r, n: r.integers(0, 2, n),
        "signed": lambda r, n: r.integers(-4, 5, n),
        "large": lambda r, n: r.integers(2**40, 2**41, n),
    },
    "j": {"int8": lambda r, n: r.integers(-120, 120, n).astype("int8")},
    "u": {"uint8": lambda r, n: r.integers(1, 250, n).astype("uint8")},
    "b": {
        "bool": lambda r, n: r.permutation(np.arange(n) % 2 == 0),
        "one true": lambda r, n: np.arange(n) == r.integers(n),
        "all true": lambda r, n: np.ones(n, bool),
    },
    "i": {
        "permutation": lambda r, n: r.permutation(n),
        "arange": lambda r, n: np.arange(n),
        "duplicates": lambda r, n: r.integers(0, min(n, 3), n),
        "sorted": lambda r, n: np.sort(r.integers(0, n, n)),
        "negative": lambda r, n: r.integers(-n, n, n),
        "out of range": lambda r, n: r.permutation(n) + 1,
    },
    "A": {
        "dense": lambda r, n: r.normal(size=(n, n)) + n * np.eye(n),
        "spd": spd,
        "lower": lambda r, n: np.linalg.cholesky(spd(r, n)),
        "upper": lambda r, n: np.linalg.cholesky(spd(r, n)).T,
        "diagonal": lambda r, n: np.diag(r.uniform(1, 2, n)),
        "permutation": lambda r, n: np.eye(n)[r.permutation(n)],
    },
}


def forms(text):
    return [form.strip() for form in text.split("|")]


UNARY = forms("""-{} | pt.exp({}) | pt.log({}) | pt.log1p({}) | pt.expm1({}) | abs({})
| pt.sqrt({}) | pt.sqr({}) | pt.sigmoid({}) | pt.softplus({}) | (1-{}) | (1+{}) | (1/{}) | ({}-1)
| ({}**2) | ({}**3) | ({}**c) | pt.sign({}) | pt.erfc({}) | pt.tanh({}) | pt.gammaln({})
| {}[::-1] | pt.cumsum({}) | {}[i] | pt.special.softmax({},axis=0) | {}.astype('float32')
| (A@{}) | ({}@A) | pt.linalg.solve(A,{}) | (pt.linalg.inv(A)@{}) | pt.sort({})
| {}.sum(keepdims=True).repeat(n) | pt.zeros(n)[i].inc({}) | pt.zeros(n)[i].set({})[i]
| ({}*c) | ({}/c) | ({}+a) | (a-{}) | (a*{}*c) | ({}/n) | draw({})
| inner(lambda v:v*d+a,{}) | loop(lambda v:v*c+e,{})""")
BINARY = forms("""({}+{}) | ({}-{}) | ({}*{}) | ({}/{}) | ({}*{}) | ({}/{}) | ({}**{})
| pt.maximum({},{}) | pt.switch(b,{},{}) | pt.switch(d>1,{},{}) | pt.switch(pt.eq(k,0),{},{})
| pt.switch(x>0,{},{}) | {}[i].inc({}) | {}[i].set({}) | {}[i].inc({})[i] | pt.logaddexp({},{})
| ({}//{}) | ({}%{}) | ({}>{}) | pt.concatenate([{},{}])[1:n+1] | pt.outer({},{}).sum(0)
| pt.stack([{},{}]).prod(0)""")
LAST = forms("""{} | {} | {} | {}.sum() | {}.mean() | {}.max() | {}[:3] | {}[-1] | {}[b] | {}.prod()
| slope({}) | slope({}) | pt.logsumexp({}) | pt.dot({},d) | {}.reshape((-1,1)) | {}.shape""")
LEAVES = "xxxxxydddeefkjub"

#: What stabilizing rewrites match, as a function around its argument. `$` is the operand, and
#: `#` a 1 that may be spelled with data.
STABILIZED = [
    form.split(" of ")
    for form in forms("""pt.log({}) of pt.exp($) | pt.log({}) of (pt.exp($)/d)
| pt.log({}) of (d/pt.exp($)) | pt.log({}) of (a/pt.exp($)) | pt.log({}) of (pt.exp($)*(1/d))
| pt.log({}) of (#+$) | pt.log({}) of (#-$) | pt.log({}) of (#+pt.exp($))
| pt.log({}) of (#-pt.exp($)) | pt.log({}) of pt.sigmoid($) | pt.log({}) of (#-pt.sigmoid($))
| pt.log({}) of (pt.exp($)+pt.exp(d)) | pt.log({}) of (pt.exp($)-pt.exp(y))
| pt.log({}) of pt.erfc($) | pt.log({}) of pt.erfc(a*$) | pt.log({}) of pt.sqrt(pt.exp($))
| pt.log({}) of pt.special.softmax($,axis=0) | pt.log({}.sum(keepdims=True)) of pt.exp($)
| pt.log({}.prod(keepdims=True)) of pt.maximum(pt.exp($/2),d) | pt.log1p({}) of pt.exp($)
| pt.log1p(-{}) of pt.sigmoid($) | pt.exp({}) of pt.log($) | ({}-#) of pt.exp($)
| (#-{}) of pt.erf($) | (#+{}) of pt.erf($) | (#-{}) of pt.erfc($) | (#-{}) of pt.sigmoid($)
| (#/{}) of (#+pt.exp($)) | ({}/(#+pt.exp($))) of pt.exp($) | ({}/(1+pt.exp(a*$))) of pt.exp(a*$)
| ({}*pt.exp($)) of pt.exp(-$) | ({}/pt.exp(d)) of pt.exp($) | pt.sign({}) of (d/pt.exp($))
| pt.sign({}) of (a/pt.exp($)) | pt.sqrt({}) of pt.sqr($) | ({}-a) of ($+a) | ({}-c) of ($+a)
| ({}-e) of ($+d) | ({}-d) of ($+d) | ({}/c) of ($*a) | ({}/d) of ($*d) | ({}*j) of ($*j)
| ({}-u) of ($-u) | ({}*pt.log($)) of pt.switch(b,0,d) | ({}*pt.log($)) of (d-d)
| ({}**#) of pt.exp($) | pt.log({}**#) of pt.exp($)""")
]
ONES = forms("""1 | 1 | 1 | 1.0 | pt.ones(n) | np.ones(n) | pt.ones_like(d) | (d/d) | (a/a) | a
| (d>0) | pt.exp(0*d) | (k**0) | (a+1-a) | (pt.as_tensor(n)/d.shape[0])""")
#: What a rewrite may remove or move, if it knows enough, from between the two.
VEILS = forms("""{} | {} | {} | {} | {} | {} | abs({}) | {}[i] | {}[:n] | {}[::-1][::-1]
| {}[np.arange(n)] | {}.reshape((n,)) | {}.reshape(d.shape) | pt.specify_shape({},(n,))
| pt.broadcast_to({},(n,)) | ({}*#) | ({}/#) | (a*{}/c) | (a*{}/a) | (d*{}/e) | ({}+a-c)
| (0.25+{}-0.25) | ({}+0*d) | pt.switch(d>0,{},y) | pt.switch(a,{},y) | check({},(d>0).all())
| check({},a) | pt.zeros(n)[i].inc({})[i] | pt.zeros(n)[:].set({}) | (A@{}) | {}[None][0]
| {}.astype('float64')""")
PLACES = forms("""{} | {} | {} | {} | {} | {} | (x*{}) | inner(lambda x:{},x) | loop(lambda x:{},x)
| loop(lambda x,d,a:{},x,d,a) | inline(lambda x:{},x) | each(lambda x:{},x)""")
OPERANDS = "xxxxxxxdde"
#: Terms of the next state in a Scan over matrices. S and T are the states, G is one of a
#: sequence, M is passed to each step, and D is a constant.
MATRIX_TERMS = forms("""S | T | G | M | D | S@G | T@S | pt.dot(S,G) | pt.dot(T,M) | M@S@M.T
| M@(T-S@D@T)@M.T | S*G | pt.tanh(S) | T.T | 0.5*(T+T.T) | -0.3*S | D@T | pt.eye(2)*M[0,0]""")
#: Which part of such a Scan's results is the cost. The last is all that one rewrite matches.
MATRIX_COSTS = forms("""S[-1] | T[-1] | T | S*T | C | C[-1] | T[:2] | T.owner.inputs[0][-1]""")
#: Potentials of a PyMC model. Some cancel, and have no gradient at 0 unless they do.
POTENTIALS = forms("""pt.sqrt(x) | -pt.sqrt(x) | pt.log(x) | -pt.log(x) | x*d | -x*d | pt.exp(a*x)
| -pt.exp(a*x) | pt.log(pt.sigmoid(x*d)) | pt.log1p(-pt.sigmoid(x+y)) | -(x-y)**2/c
| pt.log(pt.exp(x)/d) | pt.logsumexp(x*d) | pm.logp(pm.Normal.dist(x[i],c),e)
| pm.logp(pm.Poisson.dist(pt.exp(x)),k) | pm.logp(pm.StudentT.dist(4,mu=x,sigma=y),d)""")


def pick(r, options):
    return options[r.integers(len(options))]


def grow(r, depth):
    """A tree: a form with a hole for each of the trees that follow it."""
    if depth == 0 or r.random() < 0.15:
        return (pick(r, LEAVES),)
    form = pick(r, UNARY if r.random() < 0.5 else BINARY)
    return (form, *(grow(r, depth - 1) for _ in range(form.count("{}"))))


def aimed(r):
    operand = pick(r, OPERANDS) if r.random() < 0.8 else spell(grow(r, 1))

    def filled(form):
        return form.replace("$", operand).replace("#", pick(r, ONES))

    outside, inside = pick(r, STABILIZED)
    tree = (filled(inside),)
    for form in (pick(r, VEILS), outside, pick(r, PLACES)):
        tree = (filled(form), tree)
    return tree


def matrix_loop(r):
    def state(own):
        terms = [own][: r.random() < 0.7] + [pick(r, MATRIX_TERMS) for _ in range(r.integers(1, 4))]
        terms = [str(term) for term in r.permutation(terms)]
        return f"pt.add({','.join(terms)},*[])" if r.random() < 0.5 else f"({')+('.join(terms)})"

    step = f"lambda G,S,T,M,D:(pt.tanh({state('S')}),{state('T')},(S@G).sum())"
    return (f"slope(matrices({step},lambda S,T,C:{pick(r, MATRIX_COSTS)},x))",)


def model(r):
    terms = ",".join(pick(r, POTENTIALS) for _ in range(r.integers(2, 5)))
    return (f"dlogp(lambda x,y:[{terms}])",)


def cost_of(text):
    """For a gradient that is smooth at ordinary points: the expression of its cost."""
    if text.startswith("slope(matrices("):
        return f"{text.removeprefix('slope')}.sum()"
    return text.removeprefix("d") if text.startswith("dlogp(") else None


def spell(tree):
    text = tree[0].format(*map(spell, tree[1:]))
    return f"({text})" if text.startswith("-") else text


def smaller(tree):
    yield from tree[1:]
    for at in range(1, len(tree)):
        for child in smaller(tree[at]):
            yield (*tree[:at], child, *tree[at + 1 :])


class Data(NamedTuple):
    kinds: dict
    seed: int
    n: int

    def __getitem__(self, letter):
        r = np.random.default_rng([self.seed, ord(letter)])
        return KINDS[letter][self.kinds[letter]](r, self.n)


class Case(NamedTuple):
    """``other`` is the data that warms the cache. The last of ``points`` has a wrong length."""

    tree: tuple
    static: bool
    data: Data
    other: Data
    points: list


def points(r, n):
    """Beside 1, a float64 loses all of 1e-17, and the wider float that judges keeps some."""
    found = [r.uniform(0.2, 1.5, (2, n)), r.normal(size=(2, n))]
    found += [r.uniform(1, 1.1, (2, n)) * size for size in (800, -800, 30, 1e-17, -1e-17)]
    found += [r.choice([0.0, 1.0, -1.0, 800.0, np.inf], (2, n)), r.uniform(0.2, 1.5, (2, n + 1))]
    return found


def new_case(seed, number):
    r = np.random.default_rng([seed, number])

    def kinds():
        return {k: pick(r, list(v)[: 1 if r.random() < 0.35 else None]) for k, v in KINDS.items()}

    family = r.random()
    if family < 0.04 or (family < 0.08 and find_spec("pymc")):
        tree = matrix_loop(r) if family < 0.04 else model(r)
        return plain_case(spell(tree))._replace(static=r.random() < 0.5)
    if family < 0.54:
        tree = (pick(r, ["{}", "{}", "{}", "slope({})", "{}[:3]"]), aimed(r))
    else:
        tree = (pick(r, LAST), grow(r, r.integers(2, 4)))
    n, static = pick(r, [2, 5, 5, 12, 12, 70]), r.random() < 0.4
    data = Data(kinds(), r.integers(2**31), n)
    # Mostly what a refit brings, so that it hits; else other kinds, so that it must not.
    changed = {k: v for k, v in kinds().items() if r.random() < 0.25}
    other = Data(data.kinds | changed, r.integers(2**31), n + pick(r, [0, 3]))
    return Case(tree, static, data, other, points(r, n))


def plain_case(text):
    """A given expression on ordinary data, after data of other signs."""
    kinds = {letter: next(iter(table)) for letter, table in KINDS.items()}
    kinds.update(a="three", c="four", A="diagonal")
    data, other = Data(kinds, 0, 5), Data(kinds | {"d": "normal"}, 1, 5)
    return Case((text,), False, data, other, points(np.random.default_rng(0), 5))


def letters(text):
    def used(code):
        inner = [used(constant) for constant in code.co_consts if hasattr(constant, "co_names")]
        return set(code.co_names).union(*inner)

    return sorted(used(compile(text, "", "eval")) & KINDS.keys())


def inner(body, value, **options):
    given = value.type()
    return OpFromGraph([given], [body(given)], **options)(value)


def step(body, previous, *fixed):
    return (body(previous, *fixed) + pt.zeros_like(previous)).astype("float64")


def loop(body, value, *fixed):
    start = value.astype("float64")
    return support.loop(partial(step, body), outputs_info=[start], non_sequences=fixed, n_steps=2)[
        0
    ]


def each(body, value):
    return support.loop(body, sequences=[pt.stack([value, value[::-1]])])[0]


def matrices(step, cost, x):
    given = pt.stack([x[:4].reshape((2, 2)) * scale for scale in (0.3, -0.2, 0.1)])
    moves = pt.as_tensor(np.array([[0.6, 0.5], [0, 0]]))[1, 1].set(x[4] / 2)
    return cost(
        *support.loop(
            lambda *inputs: step(*inputs, np.array([[0.5, 0], [0.25, -0.5]])),
            sequences=[given],
            outputs_info=[pt.zeros((2, 2)), pt.eye(2), None],
            non_sequences=[moves],
        )
    )


def of_model(method, x, y, potentials):
    """The log density of a PyMC model with these Potentials, or its gradient in ``x``."""
    pm = import_module("pymc")
    with pm.Model() as built:
        variables = pm.Normal("x", shape=5), pm.Flat("y", shape=5)
        for number, potential in enumerate(potentials(*variables)):
            pm.Potential(f"p{number}", potential)
    found = built.dlogp(variables[:1]) if method == "dlogp" else built.logp()
    given = [pt.specify_shape(variable, (5,)) for variable in (x, y)]
    return graph_replace(found, dict(zip(built.value_vars, given, strict=True)), strict=False)


def generator():
    return pytensor.shared(np.random.default_rng(0))


def build(text, data, static):
    """The inputs and the output."""
    x, y = (pt.tensor(name, shape=(data.n if static else None,)) for name in "xy")
    scope = {letter: pt.as_tensor(data[letter]) for letter in letters(text)}
    scope.update(np=np, pt=pt, x=x, y=y, n=data.n, check=assert_op)
    scope.update(
        inner=inner,
        inline=lambda body, value: inner(body, value, inline=True),
        loop=loop,
        each=each,
        slope=lambda v: pt.grad(v.sum(), x, disconnected_inputs="ignore"),
        draw=lambda v, size=None: support.draw(generator(), v, size)[1],
        matrices=matrices,
        logp=partial(of_model, "logp", x, y),
        dlogp=partial(of_model, "dlogp", x, y),
        pm=import_module("pymc") if "pm." in text else None,
    )
    return [x, y], eval(text, scope)
