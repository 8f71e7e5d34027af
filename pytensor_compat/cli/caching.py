"""``cache info``, ``cache clear`` and ``cache warm``."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from pathlib import Path

from pytensor_compat.cache import usage
from pytensor_compat.cache.report import printable
from pytensor_compat.cache.store import MB, File, Store, default_folder
from pytensor_compat.cli.tables import print_table
from pytensor_compat.options import VARIABLE, Options, parse_variable


def store_for(given: str | None) -> Store:
    """The folder that was named, or the one in ``PYTENSOR_COMPAT``, or the default."""
    if given is None:
        parsed = parse_variable(os.environ.get(VARIABLE, ""))
        cache = parsed[0].cache if parsed else False
    else:
        cache = Options.checked(given, False, False).cache
    store = Store(cache if isinstance(cache, str) else default_folder())
    store.check()
    return store


def _size(files: list[File]) -> str:
    return f"{sum(file.size for file in files) / MB:,.2f} MB"


def _files_of(model: usage.Usage, files: list[File]) -> list[File]:
    return [file for file in files if usage.short(file.path.name) in model.entries]


def _reused(model: usage.Usage) -> str:
    return f"{model.hits} of {model.hits + model.misses}"


def info(store: Store) -> int:
    files, models, total = store.files(), usage.by_model(store), usage.Usage()
    for model in models:
        total.add(model)
    print(f"folder: {store.folder}{'' if store.folder.exists() else ' (not created yet)'}")
    print(f"size:   {_size(files)} of at most {store.max_bytes / MB:,g} MB")
    print(f"files:  {len(files):,} of at most {store.max_files:,}")
    print(f"reused: {_reused(total)} steps of compiling, over all runs")
    rows = [
        (
            printable(model.place),
            str(model.n_variables),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(model.used)),
            _reused(model),
            _size(_files_of(model, files)),
        )
        for model in models
        if model.model
    ]
    if rows:
        print_table(("Model in", "Variables", "Last used", "Steps reused", "Size"), rows)
    return 0


def _left(count: int) -> int:
    if count:
        print(f"{count} files are in use or read-only, and remain", file=sys.stderr)
    return 1 if count else 0


def clear_model(store: Store, name: str) -> int:
    """Clear the models that a script, or one of its lines, stands for."""
    chosen, total = [], usage.Usage()
    for model in usage.by_model(store):
        if model.model and name in (model.place, model.place.rpartition(":")[0]):
            chosen.append(model.model)
            total.add(model)
    if not chosen:
        raise ValueError(f"no model in {name!r} has used {store.folder}; `cache info` lists those")
    files = _files_of(total, store.files())
    removed = store.remove(files)
    print(f"removed {removed} files of {name} from {store.folder}")
    if removed == len(files):
        usage.merge(store, forget=chosen)
    return _left(len(files) - removed)


def _clear_numba_cache() -> int:
    """Empty PyTensor's cache of machine code, and return how many files remain."""
    from pytensor import config

    # The folder itself stays, since a running PyTensor does not create it again.
    folder = Path(config.base_compiledir) / "numba"
    paths = list(folder.glob("*"))
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):
                path.unlink()
    print(f"emptied PyTensor's Numba cache, {folder}")
    return sum(path.exists() for path in paths)


def clear(store: Store) -> int:
    files = store.files()
    print(f"removed {store.clear()} files from {store.folder}")
    usage.clear(store)
    return _left(sum(file.path.exists() for file in files) + _clear_numba_cache())


def warm(store: Store) -> int:
    from rich.console import Console
    from rich.progress import track

    from pytensor_compat.kernels import warming
    from pytensor_compat.shim.switch import installed

    before, console = len(store.files()), Console(stderr=True)
    with installed(cache=store.folder), contextlib.ExitStack() as stack:
        stack.callback(usage.is_logging.reset, usage.is_logging.set(False))
        warming.warm(lambda work: track(work, "Compiling common operations", console=console))
    files = store.files()
    print(f"added {len(files) - before} files to {store.folder}, which now holds {_size(files)}")
    return 0
