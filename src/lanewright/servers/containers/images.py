"""What an image's name says of the engine in it."""

from __future__ import annotations

import re


def image_version(image: str) -> str | None:
    """Return the engine's version from an image's tag, such as server-cuda-b9222 or v0.32.0."""
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    found = re.search(r"(?:^|-)(?:b(\d{4,9})|v(\d{1,9}\.\d+\.\d+))(?:$|-)", tag)
    return (found[1] or found[2]) if found else None
