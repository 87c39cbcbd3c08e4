"""How closely two sets of vectors, or of scores, agree."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.float64]


def unit(vectors: ArrayLike) -> Matrix:
    rows = np.asarray(vectors, dtype=float)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def cosine_distances(before: Matrix, after: Matrix) -> list[float]:
    return [max(0.0, 1 - float(cosine)) for cosine in (unit(before) * unit(after)).sum(axis=1)]


def length_ratio(before: Matrix, after: Matrix) -> float:
    return float(np.median(np.linalg.norm(after, axis=1) / np.linalg.norm(before, axis=1)))


def score_disagreement(before: Matrix, after: Matrix) -> list[float]:
    """Return each row's part in one minus Lin's concordance: 0 for equal scores, and about 1 for unrelated ones.

    It has no unit, so it reads the same for logits and for probabilities. Unlike a correlation, it sees a new scale.
    """
    unrelated = before.var() + after.var() + (before.mean() - after.mean()) ** 2
    return [float(error / unrelated) if unrelated else 0.0 for error in ((before - after) ** 2).mean(axis=1)]


def same_order(before: Matrix, after: Matrix) -> float:
    """Return the share of pairs within a row that are not reversed."""
    first, second = np.triu_indices(before.shape[1], 1)
    return float(((before[:, first] - before[:, second]) * (after[:, first] - after[:, second]) >= 0).mean())
