"""The container that a Dockerfile's last stage would start."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from contextlib import suppress
from pathlib import Path

from lanewright.config.variables import DOLLAR, Variables, expand_set, literal
from lanewright.importers.container import ImportedContainer, readable_text
from lanewright.servers.containers.docker_run import option

_INSTRUCTION = re.compile(r"(?m)^[ \t]*+([A-Za-z]++)[ \t]++(.*)")
_MOST_COPIED = 50


def container_of(text: str, context: Path) -> ImportedContainer:
    """`image` is empty unless the file only sets variables and a command. Raises ValueError for an open quote."""
    text = re.sub(r"\\[ \t]*+\n\s*+", " ", re.sub(r"(?m)^[ \t]*+#.*\n", "", re.sub(r"\r\n?", "\n", text)))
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
                is_given = written or instruction == "ENV"
                variables.known |= {name: expand_set(variables.filled(written))} if is_given else {}
                # Variables that build on the image's own, such as PATH, are in the image anyway.
                if instruction == "ENV" and name not in written:
                    container.env[name] = variables.known[name]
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
