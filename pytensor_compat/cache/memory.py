"""Where entries are kept: a bounded shelf in memory, and the folder if there is one."""

from __future__ import annotations

import io
import pickle
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from pytensor_compat.cache.store import Store


class Shelf:
    """A least-recently-used table, bounded in entries and in bytes."""

    def __init__(self, most_entries: int, most_bytes: int = 256 * 1024**2) -> None:
        self._limits = most_entries, most_bytes
        self._entries: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: str) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: str, entry: Any, size: int = 0) -> None:
        most_entries, most_bytes = self._limits
        with self._lock:
            self._entries[key] = entry, size
            self._entries.move_to_end(key)
            total = sum(own for _, own in self._entries.values())
            while len(self._entries) > most_entries or total > most_bytes:
                total -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


graphs, kernels, past_keys = Shelf(256), Shelf(128), Shelf(64)
store: Store | None = None


def use_store(new: Store | None) -> None:
    global store
    store = new


def clear_memory() -> None:
    for shelf in (graphs, kernels, past_keys):
        shelf.clear()


def dumps(entry: Any, bindings: Mapping[str, Any]) -> bytes:
    """Pickle an entry, with references in place of what the next request will bring itself."""
    names = {id(thing): name for name, thing in bindings.items()}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: object) -> str | None:
            return names.get(id(thing))

    file = io.BytesIO()
    (Pickler if names else pickle.Pickler)(file, pickle.HIGHEST_PROTOCOL).dump(entry)
    return file.getvalue()


def load(name: str, bindings: Mapping[str, Any]) -> Any:
    """An entry from the folder, or None. Whatever is wrong with one, it is only a miss."""
    if store is None or (content := store.read(name)) is None:
        return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return bindings[name]

    try:
        return Unpickler(io.BytesIO(content)).load()
    except Exception:
        return None
