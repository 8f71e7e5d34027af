import signal
import subprocess
import sys

import pytest

from tests.support import python

RUN = ("-m", "pytensor_compat", "run")
PROBE = """import atexit, os, pickle, sys
class Mine: pass
def at_exit(): print(type(pickle.loads(pickle.dumps(Mine()))).__name__)
atexit.register(at_exit)
print(sys.argv, __name__, __file__, __package__, sys.path[0], repr(sys.stdin.read()), "é")
print("numpy" in sys.modules, "pytensor" in sys.modules, sorted(globals()))
sys.exit(3)
"""
STATE = """
def state():
    from pytensor.compile.builders import OpFromGraph
    from pytensor_compat.options import installed_options
    return "fgraph" in vars(OpFromGraph), installed_options()
"""


def outcome(*arguments, **options):
    result = python(*arguments, check=False, **options)
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "name, content",
    [
        ("plain.py", PROBE.encode()),
        ("my modèle.py", b"\xef\xbb\xbf" + PROBE.replace("\n", "\r\n").encode()),
        ("latin.py", b"# coding: latin-1\n" + PROBE.encode("latin-1")),
        ("raises.py", b"def f():\n    raise KeyError('mine')\nf()\n"),
        ("broken.py", b"x = (\n"),
    ],
)
def test_a_script_behaves_as_under_python(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    arguments = (tmp_path / name, "--cache", "-m", "a b", "--help")
    assert outcome(*RUN, *arguments, input="in") == outcome(*arguments, input="in")


@pytest.mark.parametrize(
    "target", [("-m", "package"), ("-mpackage",), ("package",), ("-m", "absent")]
)
def test_so_does_a_module_or_a_folder(tmp_path, target):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "__main__.py").write_text(PROBE)
    options = {"input": "", "cwd": tmp_path}
    assert outcome(*RUN, "--verify", *target, "-x", **options) == outcome(*target, "-x", **options)


def test_flags_set_by_the_script_are_used_and_the_compile_is_explained(tmp_path, folder):
    script = tmp_path / "script.py"
    script.write_text(
        "import os; os.environ['PYTENSOR_FLAGS'] = 'floatX=float32'\n"
        "import pytensor.tensor as pt\n"
        "x = pt.scalar('x'); print((x + 1).eval({x: 1}, mode='NUMBA').dtype)\n"
    )
    for expected in ("reused 0 of 1 compile", "reused 1 of 1 compile"):
        result = python(*RUN, "--explain", "--cache-dir", folder, script)
        assert (
            result.stdout == "float32\n"
            and f"script.py:3 function(x) -> _: {expected}" in result.stderr
        )
        assert result.stderr.splitlines()[-1].startswith(f"pytensor_compat: {expected}")


def test_verify_says_how_many_functions_it_checked():
    code = """import pytensor, pytensor.tensor as pt
x = pt.dscalar()
for _ in range(2): pytensor.function([x], x + 1, mode="NUMBA")(1)
pytensor.function([x], x + 1, mode="NUMBA")
"""
    assert python(*RUN, "--verify", "-", input=code).stderr.endswith("; verified 2 functions\n")


@pytest.mark.parametrize("flags", [(), ("--no-reuse",)])
def test_a_program_can_ask_whether_the_shim_is_on_before_it_imports_pytensor(flags):
    code = "import sys, pytensor_compat as pc; print(pc.is_installed(), 'pytensor' in sys.modules)"
    assert python(*RUN, *flags, "-", input=code).stdout == "True False\n"
    assert python("-c", code).stdout == "False False\n"


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["absent.py"], "can't open file 'absent.py'"),
        ([], "name a script"),
        (["--cach", "x.py"], "--cach"),
        (["--cache-dir", sys.executable, "x.py"], "is a file"),
    ],
)
def test_bad_input_gets_no_traceback(arguments, message):
    code, _, error = outcome(*RUN, *arguments)
    assert code == 2 and message in error and "Traceback" not in error


def test_ctrl_c_stops_a_run_as_it_stops_python(tmp_path):
    script = tmp_path / "wait.py"
    script.write_text("import time\nprint(flush=True)\ntime.sleep(600)\n")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell leaves SIGINT ignored in its background jobs.
    reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([sys.executable, *RUN, script], **pipes, **reset) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        error = process.communicate(timeout=30)[1]
    assert process.returncode == -signal.SIGINT and "pytensor_compat" not in error


def test_the_variable_waits_for_pytensor_and_costs_nothing_when_unset():
    code = "import sys; print([m for m in ('pytensor_compat', 'numpy') if m in sys.modules])"
    assert python("-c", code).stdout == "[]\n"
    result = python("-c", f"{code}\n{STATE}\nprint(state())", env={"PYTENSOR_COMPAT": "--verify"})
    assert result.stdout.splitlines() == [
        "['pytensor_compat']",
        "(True, Options(cache=False, late_folding=False, verify=True, reuse=True, progress=True))",
    ]


def test_a_misspelt_option_in_the_variable_is_named():
    code, _, error = outcome("-c", "import pytensor", env={"PYTENSOR_COMPAT": "--late-foldnig"})
    assert code == 1 and "unrecognized arguments: --late-foldnig" in error


@pytest.mark.parametrize(
    "first",
    [
        "import pytensor_compat.ops.holding",
        "import pytensor_compat as pc; pc.install()",
        "from pytensor_compat import freeze",
    ],
)
def test_the_variable_works_when_our_own_import_brings_in_pytensor(first):
    result = python("-c", f"{first}\n{STATE}\nprint(state()[0])", env={"PYTENSOR_COMPAT": "1"})
    assert result.stdout == "True\n"


@pytest.mark.parametrize("how", ["run", "install"])
def test_workers_get_their_parents_options(tmp_path, how):
    script = tmp_path / "workers.py"
    script.write_text(
        f"""{STATE}
if __name__ == "__main__":
    import multiprocessing, joblib, pytensor_compat as pc
    if {how == "install"}:
        pc.install(cache="my cache", late_folding=True)
    found = joblib.Parallel(2)([joblib.delayed(state)()])
    for method in ("spawn", "fork", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            found.append(pool.apply(state))
    print(found == [state()] * 4, *state()[1])
"""
    )
    launcher = (*RUN, "--cache-dir", "my cache", "--late-folding") if how == "run" else ()
    assert (
        python(*launcher, script, cwd=tmp_path).stdout
        == f"True {tmp_path}/my cache True False True True\n"
    )
