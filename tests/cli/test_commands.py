import importlib.metadata
import re

import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_compat as pc
from pytensor_compat.cache import memory, usage
from pytensor_compat.cache.store import Store
from pytensor_compat.cli.main import main
from pytensor_compat.options import Options, parse_variable
from pytensor_compat.upstream import lines
from tests.support import ROOT, function, python


def test_the_version(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["--version"])
    assert (stopped.value.code, capsys.readouterr().out) == (0, f"frozen-graph {pc.__version__}\n")
    assert pc.__version__ == importlib.metadata.version("frozen-graph")


def test_help_names_every_command_and_variable(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    source = "".join(file.read_text() for file in ROOT.glob("pytensor_compat/**/*.py"))
    variables = set(re.findall(r"\bPYTENSOR_COMPAT\w*", source))
    words = set(re.findall(r"\w+", capsys.readouterr().out))
    assert {"run", "check", "info", "clear", "warm", *variables} <= words


@pytest.mark.parametrize(
    "text, folder",
    [
        (r"--cache-dir C:\Users\me\cache", r"C:\Users\me\cache"),
        (r'--cache-dir="\\server\my cache"', r"\\server\my cache"),
        (r"--cache-dir my\ cache#1", "my cache#1"),
    ],
)
def test_a_folder_keeps_its_backslashes_in_the_variable(text, folder):
    options, _ = parse_variable(f"{text} --no-reuse")
    assert options == Options.checked(folder, False, False, reuse=False)
    assert parse_variable(options.spelling()) == (options, False)


def test_info_adds_up_runs(folder, capsys):
    x = pt.dvector("x")
    for _ in range(3):
        with pc.installed(cache=folder):
            function([x], pt.exp(x), "NUMBA")([1.0])
    assert main(["cache", "info", "--cache-dir", str(folder)]) == 0
    shown = capsys.readouterr().out
    hits, lookups = map(
        int, re.search(r"reused: (\d+) of (\d+) steps of compiling", shown).groups()
    )
    files = len(Store(folder).files())
    assert 2 <= hits < lookups and f"files:  {files} of at most" in shown
    assert not re.search("saved|keys|entries", shown)
    assert re.search(r"size: +0\.\d\d MB of at most 2,000 MB", shown)


def test_warming_shows_its_progress_and_counts_as_no_use(folder, capsys, monkeypatch):
    def warm_a_little(progress):
        for _ in progress([1, 2]):
            function([x := pt.dvector("x")], pt.exp(x), "NUMBA")([1.0])

    monkeypatch.setattr("pytensor_compat.kernels.warming.warm", warm_a_little)
    assert main(["cache", "warm", "--cache-dir", str(folder)]) == 0
    shown = capsys.readouterr()
    assert "100%" in shown.err and shown.out.startswith(f"added {len(Store(folder).files())} files")
    assert Store(folder).files()
    assert usage.by_model(Store(folder)) == [] and not pc.is_installed()


@pytest.mark.parametrize("name", ["one.py", "one.py:3"], ids=["script", "line"])
def test_one_model_is_cleared_and_the_totals_stay(folder, capsys, name):
    store, names = Store(folder), {"one": "1" * 64 + ".kernel", "\x1b[2Jtwo": "2" * 64 + ".kernel"}
    memory.use_store(store)
    for model, entry in names.items():
        store.write(entry, b"")
        usage.log(usage.Usage(model, f"{model}.py:3", 2, 1e9, 5, 1, {usage.short(entry)}))
    here = ["--cache-dir", str(folder)]
    assert main(["cache", "clear", "--model", "three.py", *here]) == 2
    assert main(["cache", "clear", "--model", name, *here]) == 0
    assert [file.path.name for file in store.files()] == ["2" * 64 + ".kernel"]
    capsys.readouterr()
    main(["cache", "info", *here])
    shown = capsys.readouterr().out
    assert "reused: 10 of 12" in shown and "one.py" not in shown
    assert re.search(r"\n\?\[2Jtwo.py:3 +2 +2001-09-0.* 5 of 6 ", shown)


def test_the_log_stays_short_and_survives_damage(folder, monkeypatch):
    monkeypatch.setattr(usage, "_MERGED_EVERY_BYTES", 2000)
    folder.mkdir(mode=0o700)
    (folder / usage.FILE).write_bytes(b'\xff\n[]\n{"hits": "x"}\n{"model": "cut sh')
    memory.use_store(Store(folder))
    for _ in range(100):
        usage.log(usage.Usage("one", hits=1, entries={"1"}))
    assert usage.by_model(Store(folder))[0].hits == 100
    assert (folder / usage.FILE).stat().st_size < 2000


def test_clear_leaves_nothing_stale_here_or_in_pytensors_numba_cache(tmp_path, folder):
    code = """import pytensor, pytensor.tensor as pt
x = pt.dscalar(); pytensor.function([x], x + 1, mode="NUMBA")(1)"""
    stock = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    python("-c", code, env=stock)
    pc.install(cache=folder)
    function([x := pt.dscalar()], x + 1, "NUMBA")(1.0)
    assert list(tmp_path.glob("numba/*")) and memory.store.files()
    variable = {"PYTENSOR_COMPAT": f"--cache-dir '{folder}'"}
    python("-m", "pytensor_compat", "cache", "clear", env={**stock, **variable})
    assert [*(tmp_path / "numba").iterdir(), *folder.iterdir()] == []


def test_check_names_the_release_the_features_and_the_faults(folder):
    variable = {"PYTENSOR_COMPAT": f"--cache-dir '{folder}'"}
    shown = python("-m", "pytensor_compat", "check", "--no-timing", env=variable).stdout
    assert f"PyTensor {pytensor.__version__}" in shown and "0 fail under it" in shown
    assert "The shim is on" in shown and f"folder is {folder}" in shown
    assert re.search(r"\nkernels +on\n", shown) and re.search(r"aliases.* wrong +ok\n", shown)


@pytest.mark.slow
@pytest.mark.skipif(lines.VERSION not in ("3.0.7", "3.4.1"), reason="once with PyMC, once without")
def test_check_times_a_refit_and_an_edit():
    shown = python("-m", "pytensor_compat", "check").stdout
    assert "The shim is off" in shown
    for fit in ("first fit", "refit on new data", "after an edit"):
        assert re.search(rf"\n{fit} +[\d.]+ s +[\d.]+ s +[\d.]+ times\n", shown)
