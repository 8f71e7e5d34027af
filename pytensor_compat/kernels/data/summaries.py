"""Few weighted rows that have the count, the mean and the covariance of each group of a table.

Let ``R`` be the QR factor of a group's ``n`` centred rows, in ``m`` columns, and let the ``m``
orthonormal columns of ``H`` each have ``m + 1`` entries that sum to zero. The rows of
``mean + sqrt((m + 1) / n) * H @ R``, each of weight ``n / (m + 1)``, are such rows. Centring and
QR keep the digits that sums of squares would lose.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytensor_compat.kernels.data.groups import BLOCK, Groups, Table, blocks

#: A summary's rounding errors do not average out as those of many rows do. That shows where a
#: sum cancels, so a group keeps its rows if a column is this many times larger than its news.
_MOST_CANCELLING = 256
#: Less news than this share of a column is rounding: the column is made of the others.
_ROUNDING = 2.0**-45
#: An array of more columns is taken for a basis, whose columns are nearly dependent by design.
_WIDEST_CHECKED = 12
#: QR takes as long as some 200 products with a matrix of so many columns.
_MOST_COLUMNS = 500


class Summary(NamedTuple):
    """``taken`` has a member of each new row's group, and ``values`` the summarised arrays."""

    taken: np.ndarray
    weights: np.ndarray
    values: Table


def _slabs(table: Table, groups: Groups) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some rows of every group, as (group, column, row), and which of them exist."""
    width, longest = sum(array.shape[1] for array in table), groups.sizes.max()
    depth = max(4 * BLOCK // (width * len(groups.sizes)), 8 * width)
    for start in range(0, longest, depth):
        within = np.arange(start, min(start + depth, longest))
        exists = within < groups.sizes[:, None]
        rows = groups.order[groups.starts[:, None] + within * exists]
        parts = [array[rows].transpose(0, 2, 1) for array in table]
        slab = np.empty((len(rows), width, len(within)))
        yield np.concatenate(parts, axis=1, out=slab), exists[:, None, :]


def _moments(table: Table, groups: Groups, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's means, the norms of its centred columns, and ``R`` for the first ``m``."""
    firsts, sizes = groups.order[groups.starts], groups.sizes[:, None]
    # From the first row, so that the mean of equal numbers is exact.
    mean = np.concatenate([array[firsts] for array in table], axis=1, dtype=float)
    mean += sum((slab - mean[..., None]).sum(2) for slab, _ in _slabs(table, groups)) / sizes
    left, squares, factor = np.zeros_like(mean), np.zeros_like(mean), np.zeros((len(mean), 0, m))
    for slab, exists in _slabs(table, groups):
        slab -= mean[..., None]
        slab *= exists
        left += slab.sum(2)
        squares += np.einsum("gcr,gcr->gc", slab, slab)
        if m:
            stacked = np.concatenate([factor.transpose(0, 2, 1), slab[:, :m]], axis=2)
            factor = np.linalg.qr(stacked.transpose(0, 2, 1), mode="r")
    return mean + left / sizes, np.sqrt(squares), factor


def _corners(
    table: Table, groups: Groups, m: int, is_checked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The new rows of some groups, and for which groups they are as good as the old."""
    mean, spread, factor = _moments(table, groups, m)
    sizes = groups.sizes[:, None]
    norm = np.hypot(spread, np.sqrt(sizes) * mean)
    is_good = np.isfinite(norm) & ((spread == 0) | (spread * _MOST_CANCELLING >= norm))
    news = np.abs(np.diagonal(factor, axis1=1, axis2=2)) / norm[:, :m]
    is_good[:, :m] &= ~(is_checked & (_ROUNDING < news) & (news < 1 / _MOST_CANCELLING))
    steps, ranks = np.arange(1, m + 1), np.arange(m + 1)[:, None]
    helmert = ((ranks < steps) - steps * (ranks == steps)) / np.sqrt(steps * (steps + 1))
    rows = np.repeat(mean[:, None], m + 1, axis=1)
    rows[..., :m] += np.sqrt((m + 1) / sizes)[..., None] * (helmert @ factor)
    return rows, is_good.all(axis=1)


def _batches(groups: Groups, chosen: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Groups whose sizes are within a factor of two, to be padded to one size."""
    scales = np.frexp(groups.sizes[chosen])[1]
    for scale in np.unique(scales):
        alike = chosen[scales == scale]
        yield from (alike[block] for block in blocks(len(alike), width * 2 ** int(scale) // 4))


def summarised(groups: Groups, squared: Table, linear: Table, most: int) -> Summary | None:
    """None if that takes more than ``most`` rows. ``linear`` arrays need only their means."""
    ranked = sorted(range(len(squared)), key=lambda i: -squared[i].shape[1])
    table = [*(squared[i] for i in ranked), *linear]
    widths = [array.shape[1] for array in table]
    m, sizes = sum(widths[: len(squared)]), groups.sizes
    if m > _MOST_COLUMNS or np.minimum(sizes, m + 1).sum() > most:
        return None
    is_short, made = sizes > m + 1, []
    is_checked = np.repeat(widths, widths)[:m] <= _WIDEST_CHECKED if table else None
    for batch in _batches(groups, np.flatnonzero(is_short), sum(widths)) if table else ():
        some = Groups(groups.order, groups.starts[batch], sizes[batch])
        with np.errstate(all="ignore"):
            rows, is_short[batch] = _corners(table, some, m, is_checked)  # type: ignore[arg-type]
        made.append((batch[is_short[batch]], rows[is_short[batch]]))
    counts = np.where(is_short, m + 1, sizes)
    if (total := counts.sum()) > most:
        return None
    starts = np.cumsum(counts) - counts
    taken = groups.order[np.repeat(groups.starts - starts, counts) + np.arange(total)]
    values = [array[taken].astype(float) for array in table]
    for batch, rows in made:
        for array, part in zip(values, np.split(rows, np.cumsum(widths), axis=2), strict=False):
            array[starts[batch, None] + np.arange(m + 1)] = part
    values[: len(squared)] = [values[ranked.index(i)] for i in range(len(squared))]
    return Summary(taken, np.repeat(sizes / counts, counts), values)
