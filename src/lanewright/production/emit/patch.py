"""Write a run's change as a patch for Compose or Kubernetes, or merge it into a compose override file.

Both replace a container's whole list of arguments. So, given the deployment's own file, only the flags that the run
changed are changed in its list, and its address, paths and names stay as they are.
"""

from __future__ import annotations

import io
import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from lanewright.config.document import read_text
from lanewright.config.knobs import Flags
from lanewright.errors import LanewrightError
from lanewright.importers.compose_files import environment_of, is_found_by_compose, override_of, overrides_of
from lanewright.production.emit.change import DeploymentChange
from lanewright.production.emit.command import with_variables
from lanewright.production.emit.deployment import DeployedContainer, find_container
from lanewright.production.lanefile import replace_file
from lanewright.production.yaml_text import as_yaml
from lanewright.redact import MASK, Redactor, secrets_in
from lanewright.servers.launch.builds import expected_build
from lanewright.store.runs import Record

_COMPOSE_SECTIONS = {"configs", "include", "models", "name", "networks", "secrets", "services", "version", "volumes"}


def as_patch(change: DeploymentChange, form: str, onto: Path | None, service: str | None) -> tuple[str, list[str], str]:
    """Return the patch, the variables that stand for its secrets, and what must hold those."""
    escape = partial(_escaped, form=form)
    _warn_of_the_build(change)
    container = _changed_container(change, form, onto, service) if onto else _new_container(change, form, service)
    env = {name: value and escape(value) for name, value in change.env.items()}
    env |= dict.fromkeys(change.removed_variables(container.variables))
    words = Redactor(secrets_in({}, [word for word in container.words if "$" not in word])).data(container.words)
    words, names = with_variables(words, "${%s:?}" if form == "compose" else "$(%s)")
    if form == "kubernetes":  # which leaves $(NAME) as it is, unless the container has that variable
        env |= dict.fromkeys(names, MASK)
    secret = [*names, *(name for name, value in env.items() if value and MASK in value)]
    fields: Record = {"image": change.image} if change.image else {}
    fields |= {container.key: container.written(words)} if change.engine.takes_flags else {}
    if form == "kubernetes":
        change.warnings += [f"the pod also needs {mount}" for mount in change.mounts]
        return as_yaml([_kubernetes_patch(container, fields, env, secret)]), secret, f"the Secret {container.name}"
    fields |= {"environment": env | {name: f"${{{name}:?}}" for name in env if name in secret}} if env else {}
    fields |= {"volumes": [escape(mount) for mount in change.mounts]} if change.mounts else {}
    return as_yaml([{"services": {container.name: fields}}]), secret, "the environment"


def _warn_of_the_build(change: DeploymentChange) -> None:
    if "build" in change.settings and not change.image:
        change.warnings.append(f"the build changes too: use {change.after.described['build']['label']}")
    others = [name for name in change.settings if re.match(r"build\.container\.(?!image|mounts)", name)]
    change.warnings += [f"{name} changes too, which this does not carry over" for name in others]


def _changed_container(change: DeploymentChange, form: str, onto: Path, service: str | None) -> DeployedContainer:
    container = _with_lost_override(find_container(onto, form, service, change.engine), change, onto)
    words = change.apply_to(container.words, str(onto), container.variables, partial(_escaped, form=form))
    if change.after.image is None and "build" not in change.settings:
        change.warnings.append(
            f"the run tried {change.after.described['build']['label']}, and not the container's image"
        )
    return replace(container, words=words)


def _with_lost_override(container: DeployedContainer, change: DeploymentChange, onto: Path) -> DeployedContainer:
    """Restore the flags of earlier promotions, which the shell erases for `> compose.override.yaml`."""
    origin, override = change.before.lane.imported, override_of(onto.absolute())
    if not (origin.flags and origin.override == str(override) and override.is_file()) or override.stat().st_size:
        return container
    change.warnings.append(f"{override.name} is empty, so its flags were taken from the lane; --out keeps all of it")
    leading, flags = Flags(container.words, change.engine).leading, Flags(shlex.split(origin.flags), change.engine)
    return replace(container, words=[*leading, *(_escaped(word, "compose") for word in flags.rest())], spellings={})


def _new_container(change: DeploymentChange, form: str, service: str | None) -> DeployedContainer:
    side, engine = change.after, change.engine
    if engine.takes_flags:
        change.warnings.append(
            "this replaces all of the container's arguments; --onto FILE keeps your own paths and port"
        )
    name = service or re.sub(r"[^a-z0-9]+", "-", side.lane.name.lower()).strip("-")
    address = ["--host", "0.0.0.0", "--port", str(engine.serving_traits.usual_port)]
    program = side.lane.build.container.command if side.lane.build.container else ()
    model = engine.model_words(side.model, expected_build(side.lane, engine)) if program else ["--model", side.model]
    words = [_escaped(word, form) for word in (*program, *model, *address, *side.name_words, *side.words)]
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
    return DeployedContainer(name, "command" if form == "compose" else "args", words, head)


def _escaped(word: str, form: str) -> str:
    return word.replace("$", "$$") if form == "compose" else word.replace("$(", "$$(")


def _kubernetes_patch(container: DeployedContainer, change: Record, env: Record, secret: list[str]) -> Record:
    listed: list[Record] = []
    for name, value in env.items():
        if name in secret:  # null takes away a value that it may have had
            source = {"secretKeyRef": {"name": container.name, "key": name}}
            listed.append({"name": name, "value": None, "valueFrom": source})
        else:
            listed.append({"name": name, **({"$patch": "delete"} if value is None else {"value": value})})
    containers = [{"name": container.name, **change, **({"env": listed} if env else {})}]
    return container.head | {"spec": {"template": {"spec": {"containers": containers}}}}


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
