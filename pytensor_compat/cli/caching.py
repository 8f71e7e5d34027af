"""``cache info`` and ``cache clear``."""

from __future__ import annotations

import os
from collections import Counter

from pytensor_compat.cache.store import Store, default_folder
from pytensor_compat.options import VARIABLE, Options, parse_variable


def _folder(given: str | None) -> str:
    """The folder that was named, or the one in ``PYTENSOR_COMPAT``, or the default."""
    parsed = parse_variable(os.environ.get(VARIABLE, ""))
    cache = Options.checked(given, False, False).cache if given else parsed and parsed[0].cache
    return cache if isinstance(cache, str) else str(default_folder())


def cache(action: str, folder: str | None) -> int:
    store = Store(_folder(folder))
    store.check()
    if action == "clear":
        print(f"removed {store.clear()} entries from {store.folder}")
        return 0
    files = store.files()
    kinds = Counter(file.path.suffix for file in files)
    size = sum(file.size for file in files)
    print(f"folder:  {store.folder}{'' if store.folder.exists() else ' (not created yet)'}")
    print(f"entries: {len(files)} of at most {store.max_files}", end=" ")
    print(f"({kinds['.graph']} graphs, {kinds['.kernel']} kernels, {kinds['.keys']} lists of keys)")
    print(f"size:    {size / 1e6:.1f} MB of at most {store.max_bytes / 1e6:.0f} MB")
    return 0
