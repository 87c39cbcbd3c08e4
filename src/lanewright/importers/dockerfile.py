"""The container that a Dockerfile's last stage would start."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from lanewright.config.variables import DOLLAR, Variables, expand_set, literal
from lanewright.errors import LanewrightError
from lanewright.files import unix_newlines
from lanewright.importers.command import Found, Source, in_container
from lanewright.importers.container import ImportedContainer, readable_text
from lanewright.servers.containers.docker_run import option

_INSTRUCTION = re.compile(r"(?m)^[ \t]*+([A-Za-z]++)[ \t]++(.*)")
_MOST_COPIED = 50


def starts(source: Source) -> Found:
    try:
        container = container_of(source.text, source.folder, {})
    except ValueError as error:
        raise LanewrightError("a quote is left open", where=source.name, remedy="close it") from error
    if not container.image:
        container.image = re.sub(r"[^a-z0-9]+", "-", source.folder.name.lower()).strip("-") or "engine"
        container.notes.append(f"twins need the image: docker build --tag {container.image} {source.folder}")
    container.notes.append("a Dockerfile has no GPUs or mounts: add those of your `docker run` to build.container")
    source.unread.extend(word for word in (*(container.entrypoint or ()), *container.command) if "." in word[-4:])
    start = in_container(container, source.name, source.folder)
    return {"1": start} if start else {}


def container_of(text: str, context: Path, arguments: Mapping[str, str | None]) -> ImportedContainer:
    """`image` is empty unless the file only sets variables and a command. Raises ValueError for an open quote."""
    text = re.sub(r"\\[ \t]*+\n\s*+", " ", re.sub(r"(?m)^[ \t]*+#.*\n", "", unix_newlines(text)))
    container, variables, cwd = ImportedContainer(), Variables(unset_is_empty=True), "/"
    stages: dict[str, ImportedContainer] = {}
    for found in _INSTRUCTION.finditer(text):
        instruction, value = found[1].upper(), found[2].strip()
        if instruction in ("ENTRYPOINT", "CMD"):
            words = _command(value)
            container.entrypoint = words if instruction == "ENTRYPOINT" else container.entrypoint
            container.command = words if instruction == "CMD" else container.command
        elif instruction in ("ENV", "ARG"):
            name, _, rest = value.partition(" ")
            pairs = (
                (word.partition("=") for word in shlex.split(value)) if "=" in name else [(name, "", rest.strip(' "'))]
            )
            for name, _, written in pairs:
                written = (instruction == "ARG" and arguments.get(name)) or written
                is_the_images = name in written and name not in variables.known  # such as PATH=/more:$PATH
                if (written or instruction == "ENV") and not is_the_images:
                    variables.known[name] = expand_set(variables.filled(written))
                    container.env |= {name: variables.known[name]} if instruction == "ENV" else {}
        elif instruction in ("FROM", "WORKDIR", "COPY", "ADD", "RUN"):
            words = [word for word in expand_set(variables.filled(value)).split() if not word.startswith("--")] or [""]
            if instruction == "FROM":
                container = stages.get(words[0]) or ImportedContainer(words[0], base=words[0])
                stages[words[-1]] = container if words[1:] else ImportedContainer(words[0], base=words[0])
            elif instruction == "WORKDIR":
                container.options = [option("--workdir", cwd := posixpath.join(cwd, words[0]))]
            else:
                container.image = ""
                if instruction != "RUN":
                    container.files |= _copied(words, context, cwd)
    return container


def _command(value: str) -> list[str]:
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        return [literal(word) for word in json.loads(value)]
    return ["/bin/sh", "-c", value.replace("$", DOLLAR)]


def _copied(words: list[str], context: Path, cwd: str) -> dict[str, str]:
    """Return the scripts and settings that a COPY puts in the image."""
    *sources, target = words
    files: dict[str, str] = {}
    for source in sources[:_MOST_COPIED]:
        inside = posixpath.normpath(posixpath.join(cwd, target))
        if (context / source).is_dir():
            pairs = [(file, f"{inside}/{file.name}") for file in sorted((context / source).glob("*.sh"))[:_MOST_COPIED]]
        else:
            is_folder = target.endswith(("/", ".")) or sources[1:] or inside == cwd
            pairs = [(context / source, posixpath.join(inside, Path(source).name) if is_folder else inside)]
        files |= {name.replace("//", "/"): text for file, name in pairs if (text := readable_text(file))}
    return files
