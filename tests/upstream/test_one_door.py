"""Only ``pytensor_compat/upstream`` names a private part of another library, or tests a version."""

import ast
import functools
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT

PRIVATE = re.compile(r"(?<!\w)_[A-Za-z]\w*")
VERSION_TESTS = {"LEGACY", "VERSION", "SUPPORTED", "NEWEST", "version_info", "parse_version"}
# Of NamedTuple, sys, functools, copyreg and IPython.
STANDARD = {"_asdict", "_fields", "_make", "_replace", "_getframe", "_clear_cache", "_slotnames"}


@functools.cache
def upstream_names():
    specs = filter(None, map(find_spec, ("llvmlite", "numba", "nutpie", "pymc", "pytensor")))
    files = [file for spec in specs for file in Path(spec.origin).parent.rglob("*.py")]
    texts = (file.read_text(encoding="utf-8") for file in files if "tests" not in file.parts)
    return {name for text in texts for name in PRIVATE.findall(text)} - STANDARD


def breaches(source):
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        for part in node.values[1:] if isinstance(node, ast.JoinedStr) else ():
            if isinstance(part, ast.Constant):
                part.value = f"x{part.value}"  # It continues the word that a field began.
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                own.add(name)
            case ast.keyword(name) | ast.Name(name, ast.Store()):
                own.add(name)
    found = []
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(), name) if name in own:
                names = []
            case ast.Attribute(attr=name):
                names = [name]
            case ast.alias(name) | ast.ImportFrom(str(name)):
                names = name.split(".")
            case ast.Constant(str(text)) if node not in docstrings:
                names = [name for name in PRIVATE.findall(text) if name not in own]
            case ast.Compare() if "__version__" in ast.unparse(node):
                names = ["VERSION"]
            case _:
                names = []
        found += [(node.lineno, n) for n in names if n in VERSION_TESTS or n in upstream_names()]
    return sorted(found)


def test_no_other_package_does():
    files = [*ROOT.glob("frozen_graph/*.py"), *ROOT.glob("pytensor_compat/**/*.py")]
    found = [
        f"{file.relative_to(ROOT)}:{line} {name}"
        for file in files
        if file.parent.name != "upstream"
        for line, name in breaches(file.read_text(encoding="utf-8"))
    ]
    assert len(files) > 50 and not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "mode._optimizer",
        "class A(Op):\n def f(self): return self._fn",
        "fgraph._features = []",
        "vars(fgraph).get('_supervisor')",
        "from pytensor.graph.replace import _vectorize_node",
        "target = 'pytensor.graph.replace:_vectorize_node'",
        "target = f'{module}:_vectorize_node'",
        "if lines.LEGACY: pass",
        "from pytensor_compat.upstream.lines import LEGACY",
        "numba.__version__ < '0.66'",
    ],
)
def test_each_spelling_is_seen(source):
    assert breaches(source)
