"""Fetch a model's files from the Hugging Face hub."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import httpx2 as httpx
import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.models.digest import file_digest
from lanewright.progress import Progress, one_at_a_time

_TIMEOUT = 60
_ATTEMPTS = 5
_OFFLINE = (httpx.TransportError, errors.OfflineModeIsEnabled)

Chooser = Callable[[Sequence[str]], list[str]]


@dataclass(frozen=True)
class _Access:
    """The token and cache that the lane's own engine would use."""

    token: str | None = field(repr=False)
    cache: Path

    @classmethod
    def of(cls, env: Mapping[str, str]) -> _Access:
        cache = env.get("HF_HUB_CACHE") or (env.get("HF_HOME") and f"{env['HF_HOME']}/hub")
        return cls(env.get("HF_TOKEN") or None, Path(cache or hub.constants.HF_HUB_CACHE))


def fetch(repo: str, revision: str | None, choose: Chooser, env: Mapping[str, str], progress: Progress) -> list[Path]:
    """Fetch the chosen files into one folder. What the hub's own cache has is linked, not fetched again."""
    access = _Access.of(env)
    progress.step(f"asking the hub about {repo}")
    with _explained(repo, revision):
        try:
            info = hub.model_info(repo, revision=revision, timeout=_TIMEOUT, token=access.token)
        except _OFFLINE:
            if (kept := _from_hub_cache(repo, revision, choose, access)) is None:
                raise
            return kept
        commit = str(info.sha)
        folder = paths.cache() / "models" / repo.replace("/", "--") / commit
        claims.hold(folder)
        names = choose([sibling.rfilename for sibling in info.siblings or []])
        return [_fetch_file(repo, commit, name, folder, access, progress) for name in names]


def newest_commit(repo: str, env: Mapping[str, str]) -> str:
    with _explained(repo, None):
        return str(hub.model_info(repo, timeout=_TIMEOUT, token=_Access.of(env).token).sha)


@contextmanager
def peek(
    repo: str, revision: str | None, choose: Chooser, env: Mapping[str, str]
) -> Iterator[tuple[dict[str, int], BinaryIO]]:
    """Yield the sizes of the chosen files, and a stream of the config or the first GGUF."""
    token = _Access.of(env).token
    with _explained(repo, revision):
        info = hub.model_info(repo, revision=revision, timeout=_TIMEOUT, token=token, files_metadata=True)
        sizes = {sibling.rfilename: sibling.size or 0 for sibling in info.siblings or []}
        names = choose(list(sizes))
        urls = {name: hub.hf_hub_url(repo, name, revision=info.sha) for name in (*names, "config.json")}
        for name in (name for name in names if not sizes[name]):  # a mirror may list none
            sizes[name] = hub.get_hf_file_metadata(urls[name], token=token, timeout=_TIMEOUT).size or 0
        first = names[0] if names[0].lower().endswith(".gguf") else "config.json"
        url, headers = urls[first], build_hf_headers(token=token)
        with hub.get_session().stream("GET", url, headers=headers, timeout=_TIMEOUT, follow_redirects=True) as response:
            response.raise_for_status()
            yield {name: sizes[name] for name in names}, io.BufferedReader(_Download(response.iter_bytes()))


class _Download(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = chunks, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or next(self._chunks, b"")
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


@contextmanager
def _explained(repo: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except _OFFLINE as error:
        raise LanewrightError(
            f"cannot reach the model hub for {repo} ({error})",
            remedy="check the network, or give a local path; a broken download goes on where it stopped",
        ) from error
    except (httpx.HTTPError, errors.HFValidationError) as error:
        status = getattr(getattr(error, "response", None), "status_code", 404)
        if status == 429 or status >= 500:
            raise LanewrightError(f"the model hub answered {status} for {repo}", remedy="try again later") from error
        raise LanewrightError(
            f"the hub does not give out {repo}{f' at {revision}' if revision else ''}, and no such path exists",
            remedy="check the name; a private or gated model needs `hf auth login` or HF_TOKEN",
        ) from error


def _from_hub_cache(repo: str, revision: str | None, choose: Chooser, access: _Access) -> list[Path] | None:
    root = access.cache / f"models--{repo.replace('/', '--')}"
    ref = root / "refs" / (revision or "main")
    folder = root / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision or "main")
    if not folder.is_dir():
        return None
    return [folder / name for name in choose([str(path.relative_to(folder)) for path in folder.rglob("*")])]


def _fetch_file(repo: str, commit: str, name: str, folder: Path, access: _Access, progress: Progress) -> Path:
    target = folder / name
    if not re.fullmatch(r"\w+", commit) or name.startswith("/") or ".." in Path(name).parts:
        raise LanewrightError(f"{repo} lists a file outside its folder ({name})", remedy="use another source")
    with one_at_a_time(target, progress):
        if not target.exists():
            target.unlink(missing_ok=True)  # a link into a cache that has since been cleared
            cached = hub.try_to_load_from_cache(repo, name, access.cache, commit)
            if isinstance(cached, str):
                target.symlink_to(Path(cached).resolve())
            else:
                _download(hub.hf_hub_url(repo, name, revision=commit), target, access, progress)
    return target


def _download(url: str, target: Path, access: _Access, progress: Progress) -> None:
    # hf_hub_download starts again from nothing in each process, which is too dear for a file of 40 GB.
    metadata = hub.get_hf_file_metadata(url, token=access.token, timeout=_TIMEOUT)
    size = metadata.size or 0
    partial = target.with_name(f"{target.name}.partial")
    partial.touch()
    paths.require_space(target.parent, size - partial.stat().st_size, target.name)
    _continue(url, partial, size, access, progress)
    digest = metadata.etag if re.fullmatch(r"[0-9a-f]{64}", metadata.etag or "") else None
    if (size and partial.stat().st_size != size) or (digest and file_digest(partial, progress) != digest):
        partial.unlink()
        raise LanewrightError(f"{target.name} arrived damaged", remedy="run the command again to fetch it anew")
    partial.replace(target)


@retry(retry=retry_if_exception_type(httpx.TransportError), stop=stop_after_attempt(_ATTEMPTS), reraise=True)
def _continue(url: str, partial: Path, size: int, access: _Access, progress: Progress) -> None:
    have = partial.stat().st_size
    if size and have >= size:
        return
    headers = (
        build_hf_headers(token=access.token)
        | {"Accept-Encoding": "identity"}
        | ({"Range": f"bytes={have}-"} if have else {})
    )
    timeout = max(_TIMEOUT, hub.constants.HF_HUB_DOWNLOAD_TIMEOUT)
    with hub.get_session().stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as sink:
            for chunk in response.iter_bytes():
                sink.write(chunk)
                progress.step(f"downloading {partial.stem}: {sink.tell() / 1e6:,.0f} of {size / 1e6:,.0f} MB")
