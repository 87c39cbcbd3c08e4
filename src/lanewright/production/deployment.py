"""Find the engine's container in a user's own compose file or Kubernetes manifest."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.serving.engines.base import Engine
from lanewright.serving.lanes.document import parse_document, read_text
from lanewright.store.runs import Record

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_MOST_DOCUMENTS = 100


@dataclass(frozen=True)
class Container:
    """As the deployment has it."""

    name: str
    key: str  # that holds its flags
    words: list[str]
    head: Record = field(default_factory=dict)  # what names its Kubernetes workload


def find_container(path: Path, form: str, service: str | None, engine: Engine) -> Container:
    pieces = re.split(r"(?m)^---.*$", re.sub(r"\r\n?", "\n", read_text(path)))
    if len(pieces) > _MOST_DOCUMENTS:
        raise LanewrightError(f"it has over {_MOST_DOCUMENTS} documents", where=str(path), remedy="give the workload's")
    # Each keeps its line numbers.
    texts = ["\n" * sum(piece.count("\n") for piece in pieces[:at]) + piece for at, piece in enumerate(pieces)]
    documents = [parse_document(text, str(path), keep_case=True).data for text in texts]
    try:
        found = [each for data in documents if data for each in (_services if form == "compose" else _containers)(data)]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise LanewrightError(
            f"this is not a {form} file", where=str(path), remedy="check --emit and --onto"
        ) from error
    runs_it = [each for each, program in found if re.search(f"{engine.image}|{engine.program}", program)]
    named = [each for each, _ in found if service in (each.name, each.head.get("metadata", {}).get("name"))]
    choices = ([each for each in named if each in runs_it] or named) if service else runs_it
    if len(choices) != 1:
        wanted = f"are named {service!r}" if service else f"run {engine.name}"
        what = f"{len(choices) or 'no'} containers here {wanted}"
        names = ", ".join(each.name for each, _ in found) or "there are none"
        raise LanewrightError(what, where=str(path), remedy=f"choose one with --service: {names}")
    words = choices[0].words
    if any(" --" in word and word[0] != "{" for word in words) or PurePath(*words[:1]).name in ("sh", "bash"):
        remedy = "use --emit command, and change the script yourself"
        raise LanewrightError(f"{choices[0].name} starts its engine through a shell", where=str(path), remedy=remedy)
    return choices[0]


def _words(value: Any) -> list[str]:
    return shlex.split(value.replace("\\\n", " ")) if isinstance(value, str) else [str(word) for word in value or []]


def _program(container: Record) -> str:
    """All that may tell what it runs."""
    return " ".join(word for key in ("image", "entrypoint", "command", "args") for word in _words(container.get(key)))


def _holder(container: Record, *fields: str) -> str:
    return next((name for name in fields if container.get(name)), fields[0])


def _services(data: Record) -> list[tuple[Container, str]]:
    fields = {name: _holder(service, "command", "entrypoint") for name, service in data["services"].items()}
    return [
        (Container(name, fields[name], _words(service.get(fields[name]))), _program(service))
        for name, service in data["services"].items()
    ]


def _containers(data: Record) -> list[tuple[Container, str]]:
    if data["kind"] not in _WORKLOADS:
        return []
    metadata = {key: data["metadata"][key] for key in ("name", "namespace") if key in data["metadata"]}
    head = {"apiVersion": data["apiVersion"], "kind": data["kind"], "metadata": metadata}
    fields = [(each, _holder(each, "args", "command")) for each in data["spec"]["template"]["spec"]["containers"]]
    return [(Container(each["name"], at, _words(each.get(at)), head), _program(each)) for each, at in fields]
