"""Machine code is loaded only where it fits, and a user hears if it cannot be."""

import ctypes
import importlib.machinery
import pickle
import sys
import threading
import tomllib
import warnings
from uuid import uuid4

import llvmlite.binding as llvm
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from pytensor_compat.kernels import fallback
from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.llvm.object_files import undefined_symbols
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.upstream import gates, numba_layout, numba_runtime, object_layout, versions
from pytensor_compat.upstream.gate import UpstreamWarning
from tests.support import ROOT, last_steps, run_code

X = pt.dvector("x")


def doubled():
    return pytensor.function([X], X * 2, mode="NUMBA")


def test_another_python_abi_shares_no_code(shim, monkeypatch):
    doubled()([1.0])
    suffixes = [".cpython-314t-x86_64-linux-gnu.other", *importlib.machinery.EXTENSION_SUFFIXES]
    monkeypatch.setattr(importlib.machinery, "EXTENSION_SUFFIXES", suffixes)
    doubled()
    assert last_steps()["kernel"].outcome == "miss"
    assert "Python ABI" in last_steps()["kernel"].reason


def test_code_for_a_blas_with_other_integers_is_not_loaded(shim, monkeypatch):
    doubled()([1.0])
    libraries = sys.modules["scipy.__config__"].CONFIG["Build Dependencies"]
    monkeypatch.setitem(libraries["blas"], "cython blas ilp64", True)
    doubled()
    assert "SciPy is ILP64" in last_steps()["kernel"].reason
    assert not numba_runtime.is_defined(f"{numba_runtime.SCIPY_PREFIX}scipy.blas.zrotg")


@pytest.mark.parametrize("cpu", ["ivybridge", "nocona", "skylake"])
def test_keys_are_the_same_before_and_after_numba_is_imported(cpu):
    code = f"""
        import sys, llvmlite.binding as llvm
        llvm.get_host_cpu_name = lambda: {cpu!r}
        from pytensor_compat.upstream.numba_runtime import processor, settings
        before = processor(), settings()
        assert "numba" not in sys.modules
        import numba
        assert before == (processor(), settings())
        print(numba.config.ENABLE_AVX or "+avx" not in before[0]["CPU features"])
    """
    assert run_code(code) in ("1", "True")


@pytest.mark.parametrize(
    "module, name",
    [(object_layout, name) for name in "CLASS NDIM DTYPE FLAGS CHAR BYTE_ORDER ITEMS".split()]
    + [(object_layout, "WRITEABLE"), (numba_layout, "REFERENCES"), (numba_layout, "ALLOCATION")],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_field_that_has_moved_closes_the_gate(monkeypatch, module, name):
    monkeypatch.setattr(module, name, getattr(module, name) + 1)
    pc.install()
    with pytest.warns(UpstreamWarning, match="turned off 'kernels'"):
        assert not gates.KERNELS.is_open()


@pytest.mark.parametrize("name, version", [("numba", "0.61.2"), ("llvmlite", "0.44.0")])
def test_a_release_that_is_too_old_is_named(monkeypatch, name, version):
    monkeypatch.setitem(numba_runtime.releases(), name, version)
    pc.install()
    with pytest.warns(UpstreamWarning, match=f"needs {name} .* or later, and this is {version}"):
        assert_allclose(doubled()([1.0]), [2])


def test_the_package_states_the_oldest_releases():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {f"{name}>={version}" for name, version in versions.OLDEST.items()}
    assert bounds <= set(project["dependencies"])


def test_missing_metadata_stops_nothing():
    code = """
        import importlib.metadata as metadata, pytensor, pytensor.tensor as pt

        def missing(name):
            raise metadata.PackageNotFoundError(name)

        metadata.Distribution.from_name = missing
        import pytensor_compat as pc, pytensor_compat.cli.checking
        pc.install()
        x = pt.dscalar()
        print(pytensor.function([x], x * 2, mode="NUMBA")(2.0), pc.cache_info().misses)
    """
    assert run_code(code) == "4.0 1"


def test_a_power_of_integers_needs_no_library_of_the_c_compiler():
    """Stock's Numba code ends the process here."""
    code = """
        import numpy as np, pytensor, pytensor.tensor as pt, pytensor_compat as pc
        pc.install()
        for dtype in ("float64", "float32"):
            x, n = pt.vector(dtype=dtype), pt.vector(dtype="int32" if "64" in dtype else "int16")
            run = pytensor.function([x, n], x ** n.astype(dtype), mode="NUMBA")
            print(*run(np.array([1.5, 2], dtype), np.array([2, -3], n.dtype)))
        print(pc.cache_info().bypasses)
    """
    assert run_code(code).split() == ["2.25", "0.125", "2.25", "0.125", "0"]


@pytest.mark.parametrize(
    "triple, added",
    [
        ("x86_64-unknown-linux-gnu", "__powidf2"),
        ("aarch64-unknown-linux-gnu", "__powidf2"),
        ("x86_64-pc-windows-msvc-elf", "__chkstk"),
        ("arm64-apple-darwin", "__powidf2"),
    ],
)
def test_symbols_that_the_backend_adds_are_seen(triple, added):
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(codemodel="default")
    except RuntimeError:
        pytest.skip("this build of LLVM lacks the target")
    module = llvm.parse_assembly("""
        declare double @llvm.powi.f64.i32(double, i32)
        declare void @named(ptr)
        define double @defined(double %x, i32 %n) {
          %large = alloca [100000 x i8]
          call void @named(ptr %large)
          %power = call double @llvm.powi.f64.i32(double %x, i32 %n)
          ret double %power
        }""")
    module.triple = triple
    found = undefined_symbols(machine.emit_object(module))
    assert {added, "named"} <= set(found) and "defined" not in found


@pytest.mark.parametrize("symbol", ["no_such_function", "frozen.no_such_piece"])
def test_an_unknown_symbol_raises_and_later_code_still_loads(symbol):
    numba_runtime.start()
    name = f"frozen.test_{symbol.replace('.', '_')}"
    text = f"declare void @{symbol}() define void @{name}() {{ call void @{symbol}() ret void }}"
    with pytest.raises(LookupError, match=symbol):
        machine_code.load([machine_code.compiled(name, text, (), (), 1)])
    text = f"define i32 @{name}() {{ ret i32 7 }}"
    machine_code.load([machine_code.compiled(name, text, (), (), 1)])
    assert ctypes.CFUNCTYPE(ctypes.c_int)(machine_code.address_of(name))() == 7


def test_a_fallback_warns_once_unless_it_was_asked_for(shim, monkeypatch):
    def unknown(symbols):
        raise LookupError("the machine code needs the unknown symbol __sincos_stret")

    monkeypatch.setattr(fallback, "_told", set())
    monkeypatch.setattr(numba_runtime, "require", unknown)
    with warnings.catch_warnings(record=True, action="always") as caught:
        with pytensor.config.change_flags(numba__cache=False):
            doubled()
        assert not caught and last_steps()["kernel"].outcome == "bypass"
        for _ in range(2):
            assert_allclose(doubled()([1.0]), [2])
            assert last_steps()["kernel"].outcome == "bypass"
    (warning,) = caught
    assert "__sincos_stret" in str(warning.message)


def test_an_input_that_has_no_kind_warns(shim, monkeypatch):
    from pytensor.typed_list import TypedListType

    monkeypatch.setattr(fallback, "_told", set())
    vectors = TypedListType(X.type)()
    with pytest.warns(RuntimeWarning, match="an input's type has no machine code"):
        pytensor.function([vectors], vectors[0] * 2, mode="NUMBA")


def test_a_pickled_kernel_runs_in_a_new_process(shim, tmp_path):
    run = pytensor.function([X], pt.exp(X) * np.array([2.5, 3.5]), mode="NUMBA")
    run([1.0, 1.0])
    (tmp_path / "kernel").write_bytes(pickle.dumps(run.vm.jit_fn))
    code = """
        import pickle, sys, numpy as np, pytensor_compat as pc
        if sys.argv[2] == "shim":
            pc.install()
        print(*pickle.load(open(sys.argv[1], "rb"))(np.zeros(2))[0])
    """
    for side in ("shim", "stock"):
        assert run_code(code, tmp_path / "kernel", side) == "2.5 3.5"


def plain(x):
    return x


def test_other_threads_keep_numbas_cache_while_a_piece_compiles():
    import numba

    from pytensor_compat.upstream import numba_lowering

    made = {}

    def make(name):
        made[name] = numba.njit(cache=True)(plain).stats.cache_path

    with numba_lowering.compiling():
        make("ours")
        (other := threading.Thread(target=make, args=["theirs"])).start()
        other.join(60)
    assert made["ours"] is None and made["theirs"] is not None


def test_a_huge_function_gets_the_quick_code_generator(shim, monkeypatch):
    efforts, machine = [], machine_code._current_machine
    monkeypatch.setattr(machine_code, "_MOST_LINES", 0)
    monkeypatch.setattr(machine_code, "_current_machine", lambda n: efforts.append(n) or machine(n))
    # Another text than any that is cached, so that it is emitted.
    monkeypatch.setattr(
        Library, "_find", lambda _, key, compute, *rest: compute(f"frozen.{uuid4().hex}")
    )
    cost = (pt.exp(X[0]) * X[1:] ** 2).sum() + pt.log1p(X[1])
    function = pytensor.function([X], [cost, pt.grad(cost, X)], mode="NUMBA")
    value, gradient = function([0.0, 1.0, 2.0])
    assert 0 in efforts
    assert_allclose([value, *gradient], [5 + np.log(2), 5, 2.5, 4])
