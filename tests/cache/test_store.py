import errno
import os

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from pytensor_compat.cache import memory
from pytensor_compat.cache.store import Store
from tests.conversion.test_identity import Unnamed, scaled
from tests.support import function, last_steps


def name(number):
    return f"{number:064x}.kernel"


def compile_afresh(seed=0):
    """Compile with nothing in memory. Returns the outcome of the lookup."""
    memory.clear_memory()
    x, data = pt.dscalar("x"), np.random.default_rng(seed).normal(size=30)
    assert_allclose(function([x], pt.exp(x * data), "NUMBA")(2.0), np.exp(2 * data))
    return last_steps()["kernel"].outcome


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: c[: len(c) // 2],
        lambda c: b"",
        flip_a_bit,
        lambda c: c.replace(b"cache 1", b"cache 0"),
    ],
    ids=["truncated", "empty", "bit flipped", "other version"],
)
def test_a_damaged_entry_is_a_miss_and_is_written_again(folder, damage):
    pc.install(cache=folder)
    compile_afresh()
    for file in folder.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert compile_afresh() == "miss"
    assert compile_afresh() == "disk hit"


def test_the_folder_works_when_copied_and_holds_none_of_the_data(folder, tmp_path):
    pc.install(cache=folder)
    compile_afresh()
    secret = np.random.default_rng(0).normal(size=30)[7].tobytes()
    assert not any(secret in file.read_bytes() for file in folder.iterdir())
    pc.install(cache=folder.rename(tmp_path / "elsewhere"))
    assert compile_afresh(seed=1) == "disk hit"


def test_an_op_with_no_canonical_form_never_reaches_disk(folder):
    pc.install(cache=folder)
    x = pt.dvector("x")
    with pytest.warns(UserWarning, match="object mode"):
        function([x], Unnamed()(x), "NUMBA")([1.0])
    assert not any(b"Unnamed" in file.read_bytes() for file in folder.iterdir())


def test_an_op_with_a_lambda_for_its_gradient_is_found_on_disk(folder):
    pc.install(cache=folder)
    x = pt.dvector("x")
    for outcome in ("miss", "disk hit"):
        memory.clear_memory()
        op = pc.OpFromGraph([x], [pt.exp(x) * 2 + 1], **scaled(3.0))
        assert function([x], op(x), "NUMBA")([0.0]) == 3
        assert last_steps()["kernel"].outcome == outcome


@pytest.mark.parametrize("variable, limit", [("FILES", "3"), ("BYTES", "3500")])
def test_the_least_recently_used_entries_go_first(folder, monkeypatch, variable, limit):
    monkeypatch.setenv(f"PYTENSOR_COMPAT_CACHE_{variable}", limit)
    store = Store(folder)
    for number in range(3):
        store.write(name(number), bytes(1000))
        os.utime(folder / name(number), (number, number))
    (folder / "notes.txt").write_text("not ours")
    store.read(name(0))
    store.write(name(3), bytes(1000))
    assert {f.name for f in folder.iterdir()} == {name(0), name(2), name(3), "notes.txt"}
    assert store.clear() == 3 and (folder / "notes.txt").exists()


def test_a_bad_limit_is_named(folder, monkeypatch):
    monkeypatch.setenv("PYTENSOR_COMPAT_CACHE_FILES", "many")
    with pytest.raises(ValueError, match=r"PYTENSOR_COMPAT_CACHE_FILES.*'many'"):
        pc.install(cache=folder)


@pytest.mark.skipif(os.name == "nt", reason="permissions are not checked on Windows")
@pytest.mark.parametrize("mode", [0o777, 0o770])
def test_a_folder_that_others_can_write_is_refused(folder, mode):
    folder.mkdir()
    folder.chmod(mode)
    with pytest.raises(PermissionError, match=str(folder)):
        pc.install(cache=folder)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_folder_warns_once_and_is_still_read(folder, monkeypatch, code):
    pc.install(cache=folder)
    compile_afresh()

    def refuse(*arguments):  # Permissions do not stop root, who may be running this.
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    x = pt.dscalar("x")
    with pytest.warns(RuntimeWarning, match="cannot write to the compile cache") as caught:
        assert [function([x], f(x), "NUMBA")(0.0) for f in (pt.sin, pt.cos)] == [0, 1]
    assert len(caught) == 1 and not list(folder.glob("*.writing"))
    assert compile_afresh() == "disk hit"


def test_many_small_entries_need_few_scans_and_never_pass_the_limit(folder, monkeypatch):
    monkeypatch.setenv("PYTENSOR_COMPAT_CACHE_FILES", "1280")
    writers, scans = [Store(folder) for _ in range(8)], []
    evict = Store._evict
    monkeypatch.setattr(Store, "_evict", lambda store: scans.append(evict(store)))
    most = 0
    for number in range(1600):
        assert writers[number % 8].write(f"{number:064x}.piece", b"code")
        most = max(most, len(os.listdir(folder)))
    assert 1200 < most <= 1280 and len(scans) < 160


def test_an_entry_that_windows_keeps_open_is_no_error(folder, monkeypatch, recwarn):
    store = Store(folder)
    store.write(name(0), b"open"), store.write(name(1), b"closed")

    def refusing(stock):
        def call(*paths):
            if os.path.basename(paths[-1]) == name(0):
                raise PermissionError(errno.EACCES, "used by another process")
            return stock(*paths)

        return call

    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(os, "unlink", refusing(os.unlink))
    assert not store.write(name(0), b"open") and not recwarn
    assert store.clear() == 1 and os.listdir(folder) == [name(0)]


def test_one_entry_over_the_limit_leaves_the_others_in_memory():
    table = memory.Memory(most_bytes=1000)
    table.put("old", 1, 400), table.put("used", 2, 400), table.put("huge", 3, 1001)
    assert [table.get(key) for key in ("old", "used", "huge")] == [1, 2, None]
    table.put("new", 4, 400)
    assert sorted(table.names()) == ["new", "used"]


def test_thousands_of_pieces_do_not_push_a_graph_out_of_memory():
    table = memory.Memory()
    table.put(name(0), "graph", 10**5)
    for number in range(3000):
        table.put(f"{number}.piece", "code", 5000)
    assert table.get(name(0)) == "graph"
