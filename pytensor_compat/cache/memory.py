"""Where entries are kept: a bounded table in memory, and the folder if there is one."""

from __future__ import annotations

import pickle
from typing import Any

from cachetools import LRUCache

from pytensor_compat.cache.store import MB, Store
from pytensor_compat.locks import Lock


class Memory:
    """Entries by name, bounded in bytes and in number. The least recently used go first."""

    def __init__(self, most_bytes: int = 256 * MB) -> None:
        self._most_bytes = most_bytes
        self._lock = Lock(repair=self._start_empty)
        self._start_empty()

    def _start_empty(self) -> None:
        self._table: LRUCache[str, tuple[Any, int]] = LRUCache(
            self._most_bytes, getsizeof=lambda held: held[1]
        )

    def get(self, name: str) -> Any:
        with self._lock:
            return self._table.get(name, (None, 0))[0]

    def put(self, name: str, entry: object, size: int = 0) -> None:
        """Keep an entry, unless it alone is over the limit."""
        # Sizes are estimates, so each entry takes a share at least. Pieces are many and small.
        size = max(size, self._most_bytes // (8192 if name.endswith(".piece") else 512), 1)
        with self._lock:
            self._table.pop(name, None)
            if size <= self._most_bytes:
                self._table[name] = entry, size

    def names(self) -> list[str]:
        with self._lock:
            return list(self._table)

    def clear(self) -> None:
        with self._lock:
            self._table.clear()


entries = Memory()
store: Store | None = None


def use_store(new: Store | None) -> None:
    global store
    store = new


def clear_memory() -> None:
    entries.clear()


def load(name: str) -> Any:
    """An entry from the folder, or None. Whatever is wrong with one, it is only a miss."""
    if store is None or (content := store.read(name)) is None:
        return None
    try:
        return pickle.loads(content)
    except Exception:
        return None


def save(name: str, entry: object) -> None:
    """Write an entry to the folder. One that does not pickle stays in memory only."""
    try:
        content = pickle.dumps(entry, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return
    if store is not None:
        store.write(name, content)
