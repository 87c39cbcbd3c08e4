"""Find the engine's container in a user's own compose file or Kubernetes manifest."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lanewright.config.document import parse_documents, read_text
from lanewright.engines.base import Engine
from lanewright.errors import LanewrightError
from lanewright.importers.compose_files import environment_of, project_as_written
from lanewright.store.runs import Record

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_WORD = re.compile(r"""(?:\$\{[^}$]*\}|"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""", re.DOTALL)
_RUNS_A_SCRIPT = re.compile(r"(^|[ /])(ba|da|a|z)?sh( -\w+| pipefail)* -\w*c$")


@dataclass(frozen=True)
class DeployedContainer:
    """An engine's container, as the user's deployment has it."""

    name: str
    key: str  # that holds its flags
    words: list[str]
    head: Record = field(default_factory=dict)  # what names its Kubernetes workload
    program: str = ""  # all that may tell what it runs
    before: str = ""  # what runs those words
    spellings: dict[str, str] = field(default_factory=dict)  # of each word, where they must stay one line
    variables: tuple[str, ...] = ()  # the names in its environment

    def written(self, words: list[str]) -> list[str] | str:
        """Return the words in the deployment's form. A line stays a line: Compose splits it after filling it in."""
        return " ".join(self.spellings.get(word) or shlex.quote(word) for word in words) if self.spellings else words


def find_container(path: Path, form: str, service: str | None, engine: Engine) -> DeployedContainer:
    read = _services if form == "compose" else _containers
    try:
        documents = [data for _, data in parse_documents(read_text(path), str(path)) if data]
        if form == "compose" and len(documents) == 1:
            documents = [project_as_written(documents[0], path.absolute())]
        found = [each for data in documents for each in read(data)]
    except (AttributeError, LookupError, TypeError) as error:
        raise LanewrightError(
            f"this is not a {form} file", where=str(path), remedy="check --emit and --onto"
        ) from error
    named = [each for each in found if service in (each.name, each.head.get("metadata", {}).get("name"))]
    runs_it = re.compile(f"{engine.image}|{engine.program}").search
    choices = [each for each in (named if service else found) if runs_it(each.program)] or (named if service else [])
    if len(choices) != 1:
        wanted = f"are named {service!r}" if service else f"run {engine.name}"
        what = f"{len(choices) or 'no'} containers here {wanted}"
        names = ", ".join(each.name for each in found) or "there are none"
        raise LanewrightError(what, where=str(path), remedy=f"choose one with --service: {names}")
    if engine.takes_flags and _is_a_script(choices[0]):
        remedy = (
            'move its flags to `command:` and pass them on with "$$@"; or use --emit command, and change the script'
        )
        raise LanewrightError(f"{choices[0].name} starts its engine through a shell", where=str(path), remedy=remedy)
    return choices[0]


def _is_a_script(container: DeployedContainer) -> bool:
    """Return whether a flag added to the container's words would go to a shell, and never reach the engine."""
    words = container.words
    if any(re.search(r"\$\{?@", word) for word in (container.before, *words[:-1])) and "@" not in "".join(words[-1:]):
        return False  # the script passes its arguments on
    return (
        any(" --" in word and not word.startswith(("{", "${")) for word in words)
        or PurePath(*words[:1]).name in ("sh", "bash")
        or bool(_RUNS_A_SCRIPT.search(container.before[-100:]))
    )


def _spelt(value: Any) -> list[tuple[str, str]]:
    """Return each word, with how it is written."""
    if not isinstance(value, str):
        return [(str(word), str(word)) for word in value or []]
    return [(_unquoted(written), written) for written in _WORD.findall(value.replace("\\\n", " "))]


def _unquoted(written: str) -> str:
    try:
        return " ".join(shlex.split(written))
    except ValueError:  # an open quote, which only matters to whoever runs it
        return written


def _container(name: str, data: Record, keys: tuple[str, str], head: Record) -> DeployedContainer:
    """Read one container. `keys` are those of its program and of its arguments."""
    key = keys[0] if data.get(keys[0]) and not data.get(keys[1]) else keys[1]
    spelt = {each: _spelt(data.get(each)) for each in ("image", *keys)}
    text = {each: " ".join(word for word, _ in words) for each, words in spelt.items()}
    before = text[keys[0]] if key == keys[1] else ""
    spellings = dict(spelt[key]) if isinstance(data.get(key), str) and "$" in data[key] else {}
    variables = (*environment_of(data), *(each["name"] for each in data.get("env") or ()))
    words = [word for word, _ in spelt[key]]
    return DeployedContainer(name, key, words, head, " ".join(text.values()), before, spellings, variables)


def _services(data: Record) -> list[DeployedContainer]:
    return [_container(name, each or {}, ("entrypoint", "command"), {}) for name, each in data["services"].items()]


def _containers(data: Record) -> list[DeployedContainer]:
    if data["kind"] == "List":  # as `kubectl get -o yaml` prints them
        return [each for item in data["items"] for each in _containers(item)]
    if data["kind"] not in _WORKLOADS:
        return []
    metadata = {key: data["metadata"][key] for key in ("name", "namespace") if key in data["metadata"]}
    head = {"apiVersion": data["apiVersion"], "kind": data["kind"], "metadata": metadata}
    containers = data["spec"]["template"]["spec"]["containers"]
    return [_container(str(each["name"]), each, ("command", "args"), head) for each in containers]
