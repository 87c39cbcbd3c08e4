"""A pull request's checkout, and a copy of it with the files as they were before."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lanewright.errors import LanewrightError

_CHECK_OUT = "use actions/checkout with `fetch-depth: 2` and no `ref` before this action"
_LINK, _SUBMODULE, _ABSENT = "120000", "160000", "000000"  # Git's modes


class Checkout:
    """The copy is at the checkout's own path under `scratch`, so that folder names and `..` mean the same in both."""

    def __init__(self, root: Path, scratch: Path, head_sha: str) -> None:
        self.root, self.scratch = root.resolve(), scratch.resolve()
        # GitHub checks out the merge of the pull request into its base, which is what would be deployed.
        parents = self._git("log", "-1", "--format=%P").decode().split()
        if parents[1:] != [head_sha]:
            raise LanewrightError("the checkout is not the pull request's merge, with its parents", remedy=_CHECK_OUT)
        self._base = parents[0]
        fields = _split(self._git("diff-tree", "-r", "-z", self._base, "HEAD"))
        self._old_modes = {self.root / name: about[1:7] for about, name in zip(fields[::2], fields[1::2], strict=True)}
        self.changed = frozenset(self._old_modes)  # added, edited or deleted
        self._copy()

    def before(self, path: Path) -> Path:
        """Return where the copy has this path of the checkout."""
        return self.scratch / path.relative_to(path.anchor)

    def files(self, patterns: Sequence[str]) -> list[Path]:
        """Return the files that match, before the pull request or after it."""
        names = _split(self._git("ls-files", "-z", f"--with-tree={self._base}", "--", *patterns))
        return sorted({self.root / name for name in names})

    def _copy(self) -> None:
        """Link all that is unchanged: an untracked .env is then there too, and a model takes no space."""
        copy = self.before(self.root)
        with suppress(shutil.Error):  # it lists what could not be read, which an engine could not read either
            shutil.copytree(self.root, copy, True, shutil.ignore_patterns(".git"), _link)
        for folder in self.root.parents:
            with suppress(OSError):
                for neighbour in folder.iterdir():
                    if not self.before(neighbour).exists():
                        self.before(neighbour).symlink_to(neighbour)
        for path in map(self.before, sorted(self.changed)):  # a new link goes before any path that leads through it
            if path.is_symlink() or path.is_file():
                path.unlink()
        for path, mode in self._old_modes.items():
            if mode not in (_ABSENT, _SUBMODULE):
                self._restore(path, mode)

    def _restore(self, path: Path, mode: str) -> None:
        # The filters fetch what Git LFS holds.
        content = self._git("cat-file", "--filters", f"{self._base}:{path.relative_to(self.root)}")
        old = self.before(path)
        shutil.rmtree(old, ignore_errors=True)  # a folder may have taken the file's place
        old.parent.mkdir(parents=True, exist_ok=True)
        if mode == _LINK:
            old.symlink_to(os.fsdecode(content))
        else:
            old.write_bytes(content)
            old.chmod(int(mode[-3:], 8))

    def _git(self, *words: str) -> bytes:
        done = subprocess.run(["git", *words], cwd=self.root, capture_output=True, check=False)
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise LanewrightError(f"`git {words[0]}` failed ({said})", remedy=_CHECK_OUT)
        return done.stdout


def _split(listed: bytes) -> list[str]:
    return [os.fsdecode(field) for field in listed.split(b"\0")[:-1]]


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or another user's file
        Path(target).symlink_to(source)
