"""``cache info``, ``cache clear`` and ``cache warm``."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

from pytensor_compat.cache import usage
from pytensor_compat.cache.explanation import duration
from pytensor_compat.cache.report import history, printable
from pytensor_compat.cache.store import MB, File, Store, default_folder
from pytensor_compat.cli.tables import print_table
from pytensor_compat.options import VARIABLE, Options, parse_variable

_KINDS = {".graph": "graphs", ".kernel": "kernels", ".piece": "pieces", ".keys": "lists of keys"}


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


def info(store: Store) -> int:
    files, models, total = store.files(), usage.by_model(store), usage.Usage()
    for model in models:
        total.add(model)
    counts = Counter(file.path.suffix for file in files)
    kinds = ", ".join(f"{counts[suffix]} {kind}" for suffix, kind in _KINDS.items())
    share = f" ({total.hits / (total.hits + total.misses):.0%})" if total.hits else ""
    print(f"folder:  {store.folder}{'' if store.folder.exists() else ' (not created yet)'}")
    print(f"entries: {len(files)} of at most {store.max_files} ({kinds})")
    print(f"size:    {_size(files)} of at most {store.max_bytes / MB:,g} MB")
    print(f"hits:    {total.hits}{share}")
    print(f"misses:  {total.misses}")
    print(f"saved:   about {duration(total.seconds_saved)}")
    rows = [
        (
            model.model,
            printable(model.place),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(model.used)),
            *map(str, (model.n_variables, model.hits, model.misses)),
            duration(model.seconds_saved),
            _size(_files_of(model, files)),
        )
        for model in models
        if model.model
    ]
    if rows:
        head = ("Model", "Last used at", "On", "Variables", "Hits", "Misses", "Saved", "Size")
        print_table(head, rows)
    return 0


def _left(count: int) -> int:
    if count:
        print(f"{count} files are in use or read-only, and remain", file=sys.stderr)
    return 1 if count else 0


def clear_model(store: Store, name: str) -> int:
    model = next((m for m in usage.by_model(store) if m.model and m.model == name), None)
    if model is None:
        raise ValueError(f"no model {name!r} in {store.folder}; `cache info` lists the models")
    files = _files_of(model, store.files())
    removed = store.remove(files)
    print(f"removed {removed} entries of model {name} from {store.folder}")
    if removed == len(files):
        usage.merge(store, forget=name)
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
    print(f"removed {store.clear()} entries from {store.folder}")
    usage.clear(store)
    return _left(sum(file.path.exists() for file in files) + _clear_numba_cache())


def warm(store: Store) -> int:
    from rich.console import Console
    from rich.progress import track

    from pytensor_compat.kernels import warming
    from pytensor_compat.shim.switch import installed

    before, console = len(store.files()), Console(stderr=True)
    with installed(cache=store.folder), history.unlogged():
        warming.warm(lambda work: track(work, "Compiling common operations", console=console))
    files = store.files()
    print(f"added {len(files) - before} entries to {store.folder}, which now holds {_size(files)}")
    return 0
