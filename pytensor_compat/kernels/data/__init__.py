"""What depends on the data alone, prepared once and not at every call."""

from contextvars import ContextVar

#: False keeps every row, so that a benchmark can time the loops over them.
merges_rows = ContextVar("merges_rows", default=True)
