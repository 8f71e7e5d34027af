"""Find the upstream rewrites and op methods that read a constant's value or a static length.

    python -m tests.parameters.census

prints those that ``census.toml`` lacks, each with the way to what it reads.
"""

import ast
import contextlib
import functools
import importlib
import inspect
import numbers
import pkgutil
import re
import sys
import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path

import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.graph.basic import Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import PatternNodeRewriter, Rewriter
from pytensor.graph.rewriting.db import RewriteDatabase

CENSUS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
PACKAGES = ("pytensor.tensor", "pytensor.scan", "pytensor.sparse", "pytensor.xtensor", "pymc")
METHODS = ("pullback", "L_op", "grad", "infer_shape", "make_node")
MACHINERY = ("pytensor.graph.", "pytensor.printing", "collections")
VALUE, LENGTH = "a value", "a length"
#: These are exported beside the functions that build graphs, but they read one.
READERS = ("get_scalar_constant_value", "get_underlying_scalar_constant_value", "get_vector_length")


def names_in(census):
    lose_speed = " ".join(census["speed"].values()).split()
    return [*census["structure"], *census["fact"], *lose_speed]


def _module(thing):
    return getattr(thing, "__module__", None) or ""


def _is_upstream(thing):
    return _module(thing).startswith(("pytensor.", "pymc."))


def _resolve(node, scope):
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and inspect.ismodule(parent := _resolve(node.value, scope)):
        return vars(parent).get(node.attr)
    return None


def _scope(function, tree):
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            scope[name] = cell.cell_contents
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (module := sys.modules.get(node.module)):
            scope.update({a.asname or a.name: vars(module).get(a.name) for a in node.names})
    return scope


def _is_helper(thing):
    """Not what builds a node, whose op is looked at by itself, nor the rewriting machinery."""
    if isinstance(thing, Rewriter):
        return True
    if not (inspect.isfunction(thing) and _is_upstream(thing)):
        return False
    builds = getattr(pt, thing.__name__, None) is thing and thing.__name__ not in READERS
    return not builds and not _module(thing).startswith(MACHINERY)


@functools.cache
def _in_function(function):
    """What a function reads by itself, and the helpers that it names."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # Generated code, or a lambda amid a statement.
        return set(), []
    if isinstance(tree.body[0], ast.FunctionDef):
        tree = ast.Module(tree.body[0].body, [])
    reads, helpers, scope = set(), [], _scope(function, tree)
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="shape", value=ast.Attribute(attr="type")):
                reads.add(LENGTH)
            case ast.Attribute(attr="data" | "unique_value" | "value"):
                reads.add(VALUE)
            case ast.Call(func=ast.Name(id="isinstance"), args=[_, classes]):
                reads.update([VALUE] if "Constant" in ast.unparse(classes) else [])
            # These ask a feature of the graph, which does the reading.
            case ast.Name(id="check_assumption") | ast.Attribute(attr="assumption_feature"):
                reads.add(VALUE)
            case ast.Attribute(attr="shape_feature"):
                reads.add(LENGTH)
        if _is_helper(thing := _resolve(node, scope)):
            helpers.append(thing)
    return reads, helpers + list(getattr(function, "registry", {}).values())


def _in_pattern(pattern):
    """The numbers and the constraints in a pattern, which each line spells its own way."""
    if isinstance(pattern, Constant) or inspect.isfunction(pattern):
        return [pattern]
    if isinstance(pattern, numbers.Number):
        return [pt.constant(pattern)]
    parts = pattern if isinstance(pattern, Sequence) and not isinstance(pattern, str) else ()
    parts = [*parts, *getattr(pattern, "inputs", ()), getattr(pattern, "constraint", None)]
    return [found for part in parts if part is not None for found in _in_pattern(part)]


def _inside(thing):
    if inspect.isfunction(thing):
        return _in_function(thing)
    if isinstance(thing, PatternNodeRewriter):
        parts = _in_pattern(thing.in_pattern)
        has_number = any(isinstance(part, Constant) for part in parts)
        return {VALUE} if has_number else set(), list(filter(inspect.isfunction, parts))
    own = [c for c in type(thing).__mro__ if not _module(c).startswith(MACHINERY)]
    members = [member for holder in (thing, *own) for member in vars(holder).values()]
    return set(), list(filter(inspect.isfunction, members))


def name_of(thing):
    function = getattr(thing, "fn", thing)
    if inspect.isfunction(function):
        return function.__qualname__.replace("<locals>.", "")
    if isinstance(thing, PatternNodeRewriter):
        return getattr(thing, "__name__", None) or "_".join(re.findall(r"[A-Z]\w+", str(thing)))
    return type(thing).__name__


def way_to_read(start, wanted, settled=()):
    """The helpers through which ``start`` reads one of ``wanted``; None if it reads none."""
    seen, ways = {id(start)}, [(start, [])]
    for thing, way in ways:
        reads, helpers = _inside(thing)
        if found := reads & wanted:
            return [*way, min(found)]
        for helper in helpers:
            if id(helper) not in seen and name_of(helper) not in settled:
                seen.add(id(helper))
                ways.append((helper, [*way, name_of(helper)]))
    return None


def rewriters(database):
    """Each rewriter in a database, at any depth, whatever its tags."""
    seen, pending = set(), [database]
    while pending:
        if id(thing := pending.pop()) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, Rewriter):
            yield thing
        if isinstance(thing, dict):
            pending += thing.values()
        elif isinstance(thing, Rewriter | RewriteDatabase):
            pending += vars(thing).values()
        elif isinstance(thing, list | tuple | set) or type(thing).__name__ == "OrderedSet":
            pending += thing


def op_methods(cls=Op):
    for subclass in cls.__subclasses__():
        members = [vars(subclass).get(name) for name in METHODS]
        yield from filter(_is_upstream, filter(inspect.isfunction, members))
        yield from op_methods(subclass)


def readers(database=optdb):
    """The name of each reader, and its way there."""
    settled = CENSUS["settled helpers"]["names"].split()
    # Every op carries static lengths from its inputs to its outputs, so there only values count.
    starts = [(rewriter, {VALUE, LENGTH}) for rewriter in rewriters(database)]
    starts += [(method, {VALUE}) for method in op_methods()] if database is optdb else []
    ways = [(name_of(start), way_to_read(start, wanted, settled)) for start, wanted in starts]
    return {name: way for name, way in ways if way}


def missing(found):
    return sorted(found.keys() - set(names_in(CENSUS)))


def import_upstream():
    """Rewrites and ops are registered as their modules are imported."""
    for name in PACKAGES:
        with contextlib.suppress(ImportError):
            package = importlib.import_module(name)
            for module in pkgutil.walk_packages(package.__path__, f"{name}."):
                if name != "pymc" or module.name.startswith(("pymc.dims", "pymc.distributions")):
                    with contextlib.suppress(ImportError):
                        importlib.import_module(module.name)


def main():
    import_upstream()
    found = readers()
    lacking = missing(found)
    for name in lacking:
        print(" -> ".join([name, *found[name]]))
    print(f"{len(found)} readers, {len(lacking)} of them not in the census")
    return int(bool(lacking))


if __name__ == "__main__":
    sys.exit(main())
