"""Read the request logs that people have. Each record's format is recognised from its content."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs.bodies import EXAMPLE, UnusableError
from lanewright.workloads.logs.litellm import LiteLLM
from lanewright.workloads.logs.llama_swap import LlamaSwap
from lanewright.workloads.logs.mooncake import Mooncake
from lanewright.workloads.logs.ollama import Ollama
from lanewright.workloads.logs.otel import OpenTelemetry
from lanewright.workloads.logs.other_routes import request
from lanewright.workloads.logs.plain import Plain
from lanewright.workloads.logs.reader import Reader, shaped
from lanewright.workloads.logs.source import Source

# The first that recognises a record reads it.
_READERS: tuple[type[Reader], ...] = (LlamaSwap, LiteLLM, OpenTelemetry, Mooncake, Ollama, Plain)
_MOST_REASONS, _MOST_PLACES = 20, 5


@dataclass
class Skipped:
    """The records that could not be used for one reason. It never holds their text."""

    reason: str
    remedy: str | None
    count: int = 0
    places: list[str] = field(default_factory=list)  # the first few

    def __str__(self) -> str:
        more = f" and {self.count - 1:,} more" if self.count > 1 else ""
        return f"{self.places[0]}{more}: {self.reason}"


@dataclass(frozen=True)
class Log:
    """The usable requests of a log, in the order of their arrival, and what was left out."""

    requests: list[LoggedRequest]
    skipped: list[Skipped]  # the commonest first
    format: str
    path: Path
    digest: str
    limit_reached: str | None = None  # such as "256 MiB", if the rest of the log was not read

    def describe(self) -> dict[str, Any]:
        return {
            "file": str(self.path.absolute()),
            "digest": self.digest,
            "format": self.format,
            "requests": len(self.requests),
            "skipped": [{"reason": each.reason, "count": each.count, "places": each.places} for each in self.skipped],
            "limit_reached": self.limit_reached,
        }

    def warnings(self) -> list[str]:
        """Say what was left out, a line for each reason."""
        lines = [f"skipped {each}" for each in self.skipped]
        if self.limit_reached:
            lines.append(f"{self.path}: only the first {self.limit_reached} were read; cut the log to use a later part")
        return lines


def read_log(path: Path) -> Log:
    """Read a file or a folder. Records that cannot be used are skipped, unless all are."""
    source = Source(path)
    requests: list[LoggedRequest] = []
    formats: Counter[str] = Counter()
    reasons: dict[str, Skipped] = {}
    for format_name, found in _entries(source):
        if isinstance(found, LoggedRequest):
            requests.append(found)
            formats[format_name] += 1
        else:
            _count(reasons, found)
    skipped = sorted(reasons.values(), key=lambda each: -each.count)
    if not requests:
        raise _nothing_usable(path, skipped, source.limit_reached)
    if all(request.arrived is not None for request in requests):  # most logs are written as replies end
        requests.sort(key=lambda request: request.arrived or 0)
    return Log(requests, skipped, formats.most_common(1)[0][0], path, source.digest, source.limit_reached)


def _entries(source: Source) -> Iterator[tuple[str, LoggedRequest | LanewrightError]]:
    readers = [reader() for reader in _READERS]
    for where, record in source:
        if isinstance(record, LanewrightError):
            yield "", record.at(where)
        elif not isinstance(record, dict):
            yield "", UnusableError("a request must be a JSON object", where=where, remedy=EXAMPLE)
        else:
            reader = next(reader for reader in readers if reader.recognises(record, where))
            try:
                with shaped(reader.name):
                    yield from ((reader.name, found) for found in reader.read(record, where))
            except UnusableError as error:
                yield reader.name, error.at(where)
    for reader in readers:
        yield from ((reader.name, found) for found in reader.finish())


def checked_log(recorded: Sequence[LoggedRequest]) -> Log:
    """Check requests as clients sent them to the gateway, as those of a file are."""
    requests: list[LoggedRequest] = []
    reasons: dict[str, Skipped] = {}
    for each in recorded:
        try:
            requests.append(request(each.where, each.route, each.body, each.arrived))
        except UnusableError as error:
            _count(reasons, error.at(each.where))
    skipped, name = sorted(reasons.values(), key=lambda each: -each.count), Path("the recording")
    if not requests:
        raise _nothing_usable(name, skipped, None)
    digest = hashlib.sha256(repr([each.arrived for each in recorded]).encode()).hexdigest()
    return Log(requests, skipped, "recording", name, f"sha256:{digest}")


def _count(reasons: dict[str, Skipped], error: LanewrightError) -> None:
    reason = error.what if error.what in reasons or len(reasons) < _MOST_REASONS else "for other reasons"
    skipped = reasons.setdefault(reason, Skipped(reason, error.remedy))
    skipped.count += 1
    if len(skipped.places) < _MOST_PLACES:
        skipped.places.append(str(error.where))


def _nothing_usable(path: Path, skipped: list[Skipped], limit_reached: str | None) -> LanewrightError:
    within = f" in the first {limit_reached}" if limit_reached else ""
    if not skipped:
        what = "the folder has no request in a .json, .jsonl or .log file" if path.is_dir() else "the file is empty"
        return LanewrightError(f"there is no request{within}" if within else what, where=str(path), remedy=EXAMPLE)
    commonest, total = skipped[0], sum(each.count for each in skipped)
    counts = f" (no request{within} is usable, and {commonest.count:,} of {total:,} records are like this)"
    what = commonest.reason + (counts if total > 1 else "")
    return LanewrightError(what, where=commonest.places[0], remedy=commonest.remedy)
