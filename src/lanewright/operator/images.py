"""Parse and pin container image references."""

from __future__ import annotations

import re

PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.:/-]*(@sha256:[0-9a-f]{64})?$"
_REFERENCE = re.compile(r"(?P<repository>[^@]+?)(:(?P<tag>[\w.-]+))?(@.*)?")
_IMPORTED = re.compile(r"(^|/)import-\d{4}-\d\d-\d\d@")  # containerd's name for an archive, as from `kind load`


def repository(image: str) -> str:
    match = _REFERENCE.fullmatch(image)
    return match["repository"] if match else image


def digest(image_id: str | None) -> str | None:
    """Return the digest in a node's image id, which is a reference with a digest or a bare local id."""
    match = re.search(r"sha256:[0-9a-f]{64}$", image_id or "")
    return match[0] if match else None


def pinned(image: str, image_id: str | None) -> str:
    """Return a reference that pulls exactly this image again. An image that came from no registry stays as it is."""
    pullable = "@" in (image_id or "") and digest(image_id) and not _IMPORTED.search(image_id or "")
    return f"{image.partition('@')[0]}@{digest(image_id)}" if pullable else image
