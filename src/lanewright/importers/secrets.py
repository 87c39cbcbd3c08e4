"""Keep secrets out of an imported lane."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

from lanewright.config.variables import COMPUTED, DOLLAR, OPEN, expand_set, read_env_file, refuse_computed
from lanewright.importers.command import EngineStart
from lanewright.redact import Redactor, holds_secret, secrets_in


def without_secrets(lane: dict[str, Any], notes: list[str], start: EngineStart) -> tuple[dict[str, Any], list[str]]:
    """Return the lane with a variable in place of each secret, and notes on what its user must still supply."""
    container = start.container
    files = {file: read_env_file(file) or {} for file in container.env_files} if container else {}
    holders = [container.dotenv] if container and container.dotenv else start.env_files
    dotenv = {file: read_env_file(file) or {} for file in holders}
    env, used, notes, hidden = dict[str, str](), set[Path](), list(notes), set[str]()
    for name, value in lane["env"].items():
        plain = expand_set(value).replace(DOLLAR, "$")
        if unknown := COMPUTED.search(expand_set(value)):
            is_of_the_pod = unknown[1] == "Kubernetes"
            env |= {} if is_of_the_pod else {name: f"${{{name}}}"}
            source = unknown[1].replace(DOLLAR, "$")
            notes.append(
                f"{name} was left out, since only a pod has it"
                if is_of_the_pod
                else f"{name} comes from `{source}`, which import does not run: export it"
            )
            continue
        is_secret = holds_secret(name, OPEN.sub(lambda match: match[2] or "", value))  # a default may be one too
        hidden |= secrets_in({name: plain}, [])
        # People keep secrets in an env_file under any name, so nothing is copied out of one.
        holder = next((file for file, values in files.items() if values.get(name) == plain), None)
        variable = name
        if is_secret and not holder:
            holder, variable = _holder(plain, name, dotenv)
        if holder or is_secret:
            env[name] = f"${{{variable}}}"
            used |= {holder} if holder else set()
            if not holder and os.environ.get(variable) != plain:
                notes.append(f"{name} is a secret, so it is not written here: export it")
        else:
            unset = [match[1] for match in OPEN.finditer(expand_set(value)) if match[1] != name]
            if unset and not holds_secret(name, "any value"):
                notes.append(f"${unset[0]} is not set here, and {name} needs it")
            if unset and name.endswith("VISIBLE_DEVICES"):  # empty, it would hide every GPU
                env[name] = f"${{{name if unset[0].isdecimal() else unset[0]}}}"
                continue
            refuse_computed(value := value.replace("$(pwd)", str(Path.cwd())))
            env[name] = re.sub(r"\$\{(\w+)\}", r"${\1:-}", value).replace(DOLLAR, "$$")  # unset is empty
    described, origin = lane["build"].get("container", {}), lane["imported"]
    words = [*lane["args"], *(word for key in ("options", "entrypoint", "command") for word in described.get(key, ()))]
    masked = Redactor(secrets_in({}, words)).data({key: lane[key] for key in ("args", "build", "knobs", "model")})
    if any(masked[key] != lane[key] for key in masked):
        notes.append("*** stands for a secret: write it in, or move it to env")
    written = {key: shlex.split(origin[key]) for key in ("program", "flags") if key in origin}
    redactor = Redactor(hidden | secrets_in({}, [word for each in written.values() for word in each]))
    notes = Redactor(hidden | secrets_in({}, [*notes, *start.words])).data(list(dict.fromkeys(notes)))
    origin = origin | {key: shlex.join(redactor.data(each)) for key, each in written.items()}
    env_files = [str(file) for file in dict.fromkeys([*dotenv, *files]) if file in used]
    return lane | masked | {"env": env, "env_file": env_files, "imported": origin}, notes


def _holder(secret: str, name: str, dotenv: dict[Path, dict[str, str]]) -> tuple[Path | None, str]:
    """Return the file, or None for the environment, and the variable that a secret was taken from."""
    for source, values in [*dotenv.items(), (None, os.environ if dotenv else {})]:
        if variables := [variable for variable, value in values.items() if value == secret]:
            return source, name if name in variables else variables[0]
    return None, name
