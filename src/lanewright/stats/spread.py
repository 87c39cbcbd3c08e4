"""Percentiles, for what is shown and not judged."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

Spread = dict[str, float]


def spread(values: Iterable[float | None]) -> Spread | None:
    """Return the count, mean and percentiles of the values, or None if there are none."""
    seen = [value for value in values if value is not None]
    if not seen:
        return None
    names = {"min": 0, "p10": 10, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    points = dict(zip(names, map(float, np.percentile(seen, list(names.values()))), strict=True))
    return {"count": len(seen), "mean": float(np.mean(seen)), **points}
