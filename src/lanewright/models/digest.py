"""Content digests, remembered so that large files are read once."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lanewright import paths
from lanewright.files import write_atomically
from lanewright.progress import Progress

_SHA256 = re.compile(r"(sha256-)?[0-9a-f]{64}")


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def file_digest(path: Path, progress: Progress) -> str:
    real = path.resolve()
    if real.parent.name == "blobs" and _SHA256.fullmatch(real.name):  # as the hub's cache and Ollama name their files
        return real.name.removeprefix("sha256-")
    stat = real.stat()
    memo = paths.cache() / "digests" / text_digest(f"{real} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")
    if memo.exists():
        return memo.read_text()
    digest = hashlib.sha256()
    with real.open("rb") as stream:
        while block := stream.read(8 << 20):
            digest.update(block)
            progress.step(f"taking the digest of {path.name}: {stream.tell() / stat.st_size:.0%}")
    with suppress(OSError):  # on a full disk it is read again the next time
        write_atomically(memo, digest.hexdigest())
    return digest.hexdigest()


def digest_of(files: Sequence[Path], progress: Progress) -> str:
    """Return one file's SHA-256, or for several the SHA-256 of their digests, one to a line."""
    digests = [file_digest(file, progress) for file in files]
    return "sha256:" + (digests[0] if len(digests) == 1 else text_digest("\n".join(digests)))


def path_digest(path: Path, progress: Progress) -> str:
    """Return the digest of a file, or of the files in a folder."""
    return digest_of(sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path], progress)
