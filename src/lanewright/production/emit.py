"""A run's change for a deployment that Lanewright does not run: a command line, or a compose or Kubernetes patch.

Both kinds of patch replace a container's whole list of arguments. So, given the deployment's own file, only the flags
that the run changed are changed in its list, and its address, paths and names stay as they are.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.production.deployment import Container, find_container
from lanewright.production.proposal import cautions, check_verdict, masked_reason
from lanewright.production.settings import delta, identity
from lanewright.production.variables import with_variables
from lanewright.production.yaml_text import as_yaml
from lanewright.redact import MASK, Redactor, secrets_in
from lanewright.serving.engines.base import Engine
from lanewright.serving.engines.flags import options
from lanewright.serving.engines.registry import ENGINES
from lanewright.serving.importing.container import from_docker_run
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record

_HEADINGS = {
    "compose": "# Your compose file is unchanged. Save this beside it, as compose.override.yaml.\n",
    "kubernetes": "# Your manifest is unchanged. Give this to `kubectl patch --patch-file`, or to kustomize.\n",
}


@dataclass(frozen=True)
class _Side:
    engine: Engine
    model: str
    words: list[str]  # of its knobs and args, as the canary gave them
    env: dict[str, str]
    image: str | None
    unasked: list[str]  # switches that every lane gets, and that only repeat what an engine does anyway


def _side(run: Record, side: str) -> _Side:
    lane, proofs = run[side]["settings"], run["proofs" if side == "candidate" else "baseline_proofs"]
    proofs = [proof for proof in proofs if proof["status"] != "unproven"]
    knobs = dict.fromkeys(proof["emitted"] for proof in proofs)  # some share a flag
    start = shlex.split((lane["build"]["launcher"] or {}).get("start", "").replace("\\\n", " "))
    container = from_docker_run(start, {}) if start else None
    words = [*(word for emitted in knobs for word in shlex.split(emitted)), *lane["args"]]
    image = container.image if container else None
    unasked = [each["emitted"] for each in proofs if each["requested"] is True and each["knob"] not in lane["knobs"]]
    return _Side(ENGINES[lane["engine"]], run[side]["model"]["path"], words, lane["env"], image, unasked)


def _flags(words: Sequence[str], engine: Engine) -> list[tuple[str, tuple[str, ...], list[str]]]:
    """Each flag by its usual spelling, with its values and its words as written."""
    usual = {spelling: flag for knob in engine.knobs.values() for spelling, flag in knob.spellings.items()}
    found = options(words)
    return [
        (usual.get(option.flag, option.flag), option.values, list(words[option.position : end]))
        for option, end in zip_longest(found, [option.position for option in found[1:]])
    ]


def patched(
    words: Sequence[str], before: Sequence[str], after: Sequence[str], engine: Engine
) -> tuple[list[str], list[str]]:
    """`words` with the difference between the two sides made in it, and the flags in which it is not the baseline."""
    theirs, old, new = (_flags(each, engine) for each in (words, before, after))

    def values(flags: Sequence[tuple[str, tuple[str, ...], list[str]]], name: str) -> list[tuple[str, ...]]:
        return [given for flag, given, _ in flags if flag == name]

    changed = [
        name for name in dict.fromkeys(flag for flag, *_ in (*old, *new)) if values(old, name) != values(new, name)
    ]
    owed = {name: [word for flag, _, written in new if flag == name for word in written] for name in changed}
    result = list(words[: len(words) - sum(len(written) for *_, written in theirs)])
    for flag, given, written in theirs:
        if flag not in changed:
            result += written
            continue
        known = [*values(old, flag), *values(new, flag)]
        own = next((len(each) for each in known if each and given[: len(each)] == each), max(map(len, known)))
        result += [*owed.pop(flag, []), *given[own:]]  # what follows its values stays, such as a model named last
    result += [word for written in owed.values() for word in written]
    present = dict.fromkeys(flag for flag, *_ in theirs)
    tested = {flag for knob in engine.knobs.values() for flag in knob.spellings.values()}
    return result, [flag for flag in present if flag in tested and values(theirs, flag) != values(old, flag)]


def _lacking(words: Sequence[str], tried: Sequence[str], engine: Engine) -> str:
    present = {flag for flag, *_ in _flags(words, engine)}
    return " ".join(word for flag, _, written in _flags(tried, engine) if flag not in present for word in written)


def emit_recorded(
    store: ProductionStore, run: Record, override: str | None, form: str, onto: Path | None, service: str | None
) -> Record:
    """Production does not change, so the history gets an entry only for an override."""
    check_verdict(run, override)
    emitted = _emit(run, form, onto, service)
    entry = {"run": run["id"], "reason": masked_reason(override), "changes": run["changes"]}
    if override:
        store.append(run["lane"], "emit", "done", entry)
    return {"lane": run["lane"], **entry, "form": form, **emitted}


def _emit(run: Record, form: str, onto: Path | None, service: str | None) -> Record:
    before, after = _side(run, "baseline"), _side(run, "candidate")
    differing = delta(identity(run["baseline"]), identity(run["candidate"]))
    warnings = cautions(run)
    if "build" in differing and before.image == after.image and form != "command":
        warnings.append(f"the build changes too: use {run['candidate']['build']['label']}")
    if form == "command":
        if onto or service:
            raise LanewrightError("--onto and --service are for a patch", remedy="use --emit compose or kubernetes")
        return _emitted(*_command(run["candidate"], after), warnings)
    if onto:
        container = find_container(onto, form, service, after.engine)
        old, new = ([_escaped(word, form) for word in side.words] for side in (before, after))
        words, unlike = patched(container.words, old, new, after.engine)
        if unlike:
            warnings.append(f"{onto} is not the run's baseline in {', '.join(unlike)}")
        if lacking := _lacking(words, [word for word in new if word not in after.unasked], after.engine):
            warnings.append(f"the run also had {lacking}, which {onto} does not pass")
        if after.image is None and "build" not in differing:
            warnings.append(f"the run tried {run['candidate']['build']['label']}, and not the container's image")
        if "model" in differing:
            warnings.append(f"the model changes too: name {run['candidate']['model']['name']}")
    else:
        name = service or re.sub(r"[^a-z0-9]+", "-", run["lane"].lower()).strip("-")
        address = ["--host", "0.0.0.0", "--port", str(after.engine.operation.usual_port)]
        named = [] if set(after.words) & set(after.engine.name_flags) else [after.engine.name_flags[-1], run["lane"]]
        model = after.model if after.engine.model_format == "gguf" else run["candidate"]["model"]["name"]
        words = [_escaped(word, form) for word in ("--model", model, *address, *named, *after.words)]
        head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
        container = Container(name, "command" if form == "compose" else "args", words, head)
        warnings.append("this replaces all of the container's arguments; --onto FILE keeps your own paths and port")
    env = {name: value and _escaped(value, form) for name, value in delta(before.env, after.env).items()}
    image = {"image": after.image} if after.image and after.image != before.image else {}
    words = Redactor(secrets_in({}, [word for word in words if "$" not in word])).data(words)
    words, names = with_variables(words, "${%s:?}" if form == "compose" else "$(%s)")
    if form == "kubernetes":  # which leaves $(NAME) as it is, unless the container has that variable
        env |= dict.fromkeys(names, MASK)
    secret = list(dict.fromkeys([*names, *(name for name, value in env.items() if value and MASK in value)]))
    holder = f"the Secret {container.name}" if form == "kubernetes" else "the environment"
    text = _HEADINGS[form] + as_yaml([_patch(form, container, words, env, image, secret)])
    return _emitted(text, secret, warnings, holder)


def _escaped(word: str, form: str) -> str:
    return word.replace("$", "$$") if form == "compose" else word.replace("$(", "$$(")


def _emitted(text: str, secret: list[str], warnings: list[str], holder: str = "the environment") -> Record:
    if secret:
        warnings = [*warnings, f"secrets are never printed, so {holder} must hold {', '.join(secret)}"]
    return {"text": text, "warnings": warnings}


def _command(described: Record, side: _Side) -> tuple[str, list[str]]:
    """The twin's own, on the engine's usual port, and the variables that stand for its secrets."""
    port, launcher = str(side.engine.operation.usual_port), described["settings"]["build"]["launcher"]
    argv = list(described["argv"])
    if launcher:  # the port, which a run shows as 0, stands where the start command has its placeholder
        for word in shlex.split(launcher["start"].replace("\\\n", " ")):
            for piece in (piece for piece in word.split() if "{port}" in piece):
                zero = re.compile(rf"(?<!\S){re.escape(piece.replace('{port}', '0'))}(?!\S)")
                at = next((at for at, each in enumerate(argv) if zero.search(each)), None)
                if at is not None:
                    argv[at] = zero.sub(piece.replace("{port}", port).replace("\\", r"\\"), argv[at], 1)
    else:
        argv[argv.index("--port") + 1] = port
    secret = [name for name, value in side.env.items() if MASK in value]
    values = {name: f'"${{{name}:?}}"' if name in secret else shlex.quote(value) for name, value in side.env.items()}
    words, names = with_variables(argv, '"${%s:?}"', shlex.quote)
    return " ".join([*(f"{name}={value}" for name, value in values.items()), *words]) + "\n", secret + names


def _patch(form: str, container: Container, words: list[str], env: Record, image: Record, secret: list[str]) -> Record:
    change = image | {container.key: container.written(words)}
    if form == "compose":
        values = env | {name: f"${{{name}:?}}" for name in env if name in secret}
        return {"services": {container.name: change | ({"environment": values} if env else {})}}
    listed: list[Record] = []
    for name, value in env.items():
        if name in secret:  # null takes away a value that it may have had
            source = {"secretKeyRef": {"name": container.name, "key": name}}
            listed.append({"name": name, "value": None, "valueFrom": source})
        else:
            listed.append({"name": name, **({"$patch": "delete"} if value is None else {"value": value})})
    containers = [{"name": container.name, **change, **({"env": listed} if env else {})}]
    return container.head | {"spec": {"template": {"spec": {"containers": containers}}}}
