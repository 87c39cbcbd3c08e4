"""A compose override file with a change in it, and all that it held before."""

from __future__ import annotations

import io
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from lanewright.config.document import read_text
from lanewright.errors import LanewrightError
from lanewright.importers.compose_files import environment_of, is_found_by_compose, override_of, overrides_of
from lanewright.production.lanefile import replace_file

_COMPOSE_SECTIONS = {"configs", "include", "models", "name", "networks", "secrets", "services", "version", "volumes"}


def override_heading(onto: Path | None) -> str:
    """Return the comment that says where a patch belongs."""
    if onto and overrides_of(onto):
        return f"# Merge this into {override_of(onto).name}, which has other settings too. --out does that for you.\n"
    override = override_of(onto).name if onto else "compose.override.yaml"
    how = "" if onto is None or is_found_by_compose(onto) else f", and give Compose -f {onto.name} -f {override}"
    return f"# Your compose file is unchanged. Save this beside it, as {override}{how}.\n"


def write_override(file: Path, patch: str) -> None:
    """Add the patch to the file, and keep its comments and its other settings."""
    if file.is_file() and (text := read_text(file)).strip():
        replace_file(file.resolve(), _merged(text, patch, file).encode())
    else:
        file.write_text(patch, encoding="utf-8")


def _merged(text: str, patch: str, file: Path) -> str:
    yaml, output = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        data = yaml.load(text.replace("\r\n", "\n")) or {}
        if any(key not in _COMPOSE_SECTIONS and not key.startswith("x-") for key in data):
            raise TypeError("it has other sections")
        [(name, change)] = yaml.load(patch)["services"].items()
        services = data["services"] = data.get("services") or {}
        service = services[name] = services.get(name) or {}
        for key, value in change.items():
            if key == "environment" and isinstance(service.get(key), dict):
                service[key].update(value)
            elif key == "environment":
                service[key] = environment_of(service) | dict(value)
            else:
                service[key] = [*(service.get(key) or ()), *value] if key == "volumes" else value
    except (YAMLError, AttributeError, TypeError) as error:
        remedy = "check it with `docker compose config`, or name another file"
        raise LanewrightError("this is not a compose file", where=str(file), remedy=remedy) from error
    yaml.dump(data, output)
    return output.getvalue()
