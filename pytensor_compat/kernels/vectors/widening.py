"""Numba's code for a scalar op, rewritten to work on every lane of a vector at once.

So each release's own formula runs, with its own dtypes. All branches are computed, and masks
choose among them. Only instructions that are harmless on any input are taken.
"""

from __future__ import annotations

import functools
import graphlib
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from pytensor_compat.kernels.vectors import functions
from pytensor_compat.kernels.vectors.functions import Lanes
from pytensor_compat.kernels.vectors.terms import Term, Vectors
from pytensor_compat.upstream import numba_runtime

_TYPE = r"(?:double|float|i1|i8|i16|i32|i64)"
_VALUE = r'(?:%"[^" ]+"|[-+%\w.$]+)'
_FAST = r"((?: (?:reassoc|nsz|arcp|contract|afn))*)"
#: Promises that hold only in the branch that is taken.
_PROMISES = re.compile(r"\b(?:tail|nsw|nuw|exact|disjoint|nneg|samesign|noundef) |, !.*| #\d+")
#: A struct of one number is taken for that number.
_STRUCT = re.compile(rf"{{ (?:({_TYPE})|{_TYPE} ({_VALUE})) }}")
_TYPED = re.compile(rf"({_TYPE}) ({_VALUE})")
_EDGE = re.compile(rf"\[ ({_VALUE}), ({_VALUE}) \]")
_BINARY = "fadd|fsub|fmul|fdiv|add|sub|mul|and|or|xor"
_CASTS = "zext|sext|trunc|fpext|fptrunc|sitofp|uitofp|bitcast"
#: Every processor that gets lanes has an instruction for these, or a few.
_INTRINSICS = "fabs sqrt floor ceil trunc rint copysign smax smin umax umin".split()
_WIDE_INTEGER = "sitofp {0} to {type}", "i64", "double"


class _NoVectorForm(Exception):
    pass


class _Step(NamedTuple):
    """``how`` is the instruction with a field for each operand, or the name of a function."""

    name: str
    element: str
    how: str
    operands: Sequence[tuple[str, str]]
    #: For a phi, the block that each operand comes from.
    sources: Sequence[str] = ()


class _Block(NamedTuple):
    steps: list[_Step]
    condition: str | None
    successors: list[str]
    raises: bool


class Form(NamedTuple):
    """A scalar function without loops. Its blocks are in an order in which they can run."""

    parameters: list[str]
    blocks: dict[str, _Block]
    result: tuple[str, str]

    @property
    def has_functions(self) -> bool:
        steps = (step for block in self.blocks.values() for step in block.steps)
        return any(step.how in functions.C_FUNCTIONS for step in steps)


def _callee(symbol: str, element: str) -> str:
    name = symbol.split(".")[1] if symbol.startswith("llvm.") else symbol
    name = name.removesuffix("f") if element == "float" and name == symbol else name
    if name not in functions.C_FUNCTIONS and name not in _INTRINSICS:
        raise _NoVectorForm
    return name


def _step(name: str, text: str) -> _Step:
    """In ``how``, ``{0}`` is an operand with its type, and ``{1.operand}`` one without."""
    typed = _TYPED.findall(text)
    pair = rf"({_TYPE}) ({_VALUE}), ({_VALUE})"
    if found := re.fullmatch(rf"((?:{_BINARY}){_FAST}|[fi]cmp{_FAST} \w+) {pair}", text):
        head, _, _, element, left, right = found.groups()
        how, operands = f"{head} {{0}}, {{1.operand}}", [(element, left), (element, right)]
        return _Step(name, "i1" if "cmp" in head else element, how, operands)
    if found := re.fullmatch(rf"(shl|lshr|ashr) ({_TYPE}) ({_VALUE}), (\d+)", text):
        head, element, left, count = found.groups()
        how = f"{head} {{0}}, {{1.operand}}"
        return _Step(name, element, how, [(element, left), (element, count)])
    if found := re.fullmatch(
        rf"((?:fneg|freeze|select){_FAST}) (?:{_TYPED.pattern}(?:, )?)+", text
    ):
        fields = ", ".join(f"{{{i}}}" for i in range(len(typed)))
        return _Step(name, typed[-1][0], f"{found[1]} {fields}", typed)
    if found := re.fullmatch(rf"({_CASTS}) {_TYPED.pattern} to ({_TYPE})", text):
        return _Step(name, found[4], f"{found[1]} {{0}} to {{type}}", typed[:1])
    if found := re.fullmatch(rf"insertvalue ({_TYPE}) (?:undef|poison), \1 ({_VALUE}), 0", text):
        return _Step(name, found[1], "freeze {0}", [(found[1], found[2])])
    if found := re.fullmatch(rf"phi{_FAST} ({_TYPE}) (?:{_EDGE.pattern}(?:, )?)+", text):
        values, sources = zip(*_EDGE.findall(text), strict=True)
        return _Step(name, found[2], "phi", [(found[2], value) for value in values], sources)
    if found := re.fullmatch(
        rf"call{_FAST} ({_TYPE}) @([\w.]+)\((?:{_TYPED.pattern}(?:, )?)+\)", text
    ):
        return _Step(name, found[2], _callee(found[3], found[2]), typed)
    raise _NoVectorForm


def _parse(function: llvm.ValueRef) -> Form:
    error, *parameters = (str(argument).rpartition(" ")[2] for argument in function.arguments)
    blocks: dict[str, _Block] = {}
    results = []
    for text in str(function).partition(" {\n.")[2].rpartition("\n}")[0].split("\n\n"):
        label, *lines = (text if blocks else f".{text}").splitlines()
        lines = [_STRUCT.sub(r"\1\2", _PROMISES.sub("", line)).strip() for line in lines]
        last, steps = lines.pop(), []
        raises = any(re.fullmatch(rf"store ptr .*, ptr {re.escape(error)}, .*", x) for x in lines)
        for line in () if raises else lines:
            name, _, instruction = line.partition(" = ")
            steps.append(_step(name, instruction))
        if found := re.fullmatch(rf"ret {_TYPED.pattern}", last):
            results += [] if raises else [(found[1], found[2])]
        elif not last.startswith("br "):
            raise _NoVectorForm
        condition = re.match(rf"br i1 ({_VALUE}),", last)
        successors = [] if raises else re.findall(rf"label ({_VALUE})", last)
        name = f"%{label.partition(':')[0]}"
        blocks[name] = _Block(steps, condition[1] if condition else None, successors, raises)
    before = {name: [k for k, b in blocks.items() if name in b.successors] for name in blocks}
    if len(results) != 1 or sum(not sources for sources in before.values()) != 1:
        raise _NoVectorForm
    order = graphlib.TopologicalSorter(before).static_order()
    return Form(parameters, {name: blocks[name] for name in order}, results[0])


@functools.lru_cache(maxsize=1024)
def form_of(name: str, bitcode: bytes) -> Form | None:
    """None if the function has a loop, or does anything that is not known to be harmless."""
    module = llvm.parse_bitcode(bitcode)
    try:
        return _parse(module.get_function(name))
    except (_NoVectorForm, graphlib.CycleError):
        return None


def _either(masks: Sequence[Term]) -> Term | None:
    return functools.reduce(operator.or_, masks) if masks else None


def widened(form: Form, vectors: Vectors, arguments: Sequence[Term]) -> Lanes:
    """The lanes that would raise an error are left to the scalar code."""
    known = dict(zip(form.parameters, arguments, strict=True))
    edges: dict[str, dict[str, Term]] = {name: {} for name in form.blocks}
    left: list[Term] = []
    by_halves = not numba_runtime.converts_wide_integers()

    def term(element: str, value: str) -> Term:
        if value in ("zeroinitializer", "undef", "poison"):
            return Term(vectors, element, "zeroinitializer")
        return known[value] if value.startswith("%") else vectors.spread(element, value)

    for name, block in form.blocks.items():
        reached = _either(list(edges[name].values())) or term("i1", "true")
        left += [reached] if block.raises else []
        for step in block.steps:
            if step.sources:
                pairs = zip(step.sources, step.operands, strict=True)
                arriving = [(edges[name][s], term(*o)) for s, o in pairs if s in edges[name]]
                known[step.name] = arriving.pop()[1]
                for mask, value in arriving:
                    known[step.name] = mask.choose(value, known[step.name])
                continue
            terms = [term(*operand) for operand in step.operands]
            if function := functions.C_FUNCTIONS.get(step.how):
                known[step.name], more = functions.in_doubles(function, terms, step.element)
                left += [reached & more] if more else []
            elif (step.how, terms[0].element, step.element) == _WIDE_INTEGER and by_halves:
                known[step.name] = terms[0].as_doubles()
            elif step.how in _INTRINSICS:
                known[step.name] = vectors.intrinsic(step.how, *terms)
            else:
                instruction = step.how.format(*terms, type=vectors.type(step.element))
                known[step.name] = vectors.let(step.element, instruction)
        masks = [reached]
        if block.condition and len(set(block.successors)) == 2:
            taken = term("i1", block.condition)
            masks = [reached & taken, reached & ~taken]
        for successor, mask in zip(block.successors, masks, strict=False):
            edges[successor][name] = mask
    return Lanes(term(*form.result), _either(left))
