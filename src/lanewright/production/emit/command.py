"""Write a run's change as a command line: the user's own where it is known, or else the plainest one for the lane."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from lanewright.production.emit.change import DeploymentChange, EmittedSide
from lanewright.redact import MASK, Redactor, secrets_in
from lanewright.servers.containers.described import NETWORK, described_run
from lanewright.servers.containers.docker_run import DockerRun, option, parse_docker_run
from lanewright.servers.containers.gpus import on_device
from lanewright.servers.containers.mounts import mount_option
from lanewright.servers.launch import launcher
from lanewright.servers.launch.builds import expected_build

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_ONLY_THE_COMMAND = "this is only the container's command; --emit compose has the whole change"


def own_command(change: DeploymentChange, program: Sequence[str], flags: Sequence[str], source: str) -> list[str]:
    """Make the change in the user's command. `program` is all that stands before the engine's flags."""
    program, flags, env = own_words(change, program, flags, source)
    if env and change.after.lane.build.container:
        change.warnings.append(_ONLY_THE_COMMAND)
        return [*program, *flags]
    return [*_with_env(program, env), *flags]


def own_words(
    change: DeploymentChange, program: Sequence[str], flags: Sequence[str], source: str, around: Collection[str] = ()
) -> tuple[list[str], list[str], dict[str, str | None]]:
    """Return the changed program and flags, and the variables left to change. `around` names those set elsewhere."""
    variables = [*around, *(m[1] for word in program if (m := _ASSIGNMENT.fullmatch(word.removeprefix("--env="))))]
    flags = change.apply_to(flags, source, variables)
    env = change.env | dict.fromkeys(change.removed_variables(variables))
    starts = ((at, parse_docker_run(program[at:])) for at in range(len(program)))
    at, run = next(((at, run) for at, run in starts if run), (0, None))
    if run:
        return [*program[:at], *_changed_run(run, change, env).words], flags, {}
    if change.after.lane.build.container:
        change.warnings += [_ONLY_THE_COMMAND] * bool(change.image or change.mounts)
        return list(program), flags, env
    old, new = change.before.lane.build.executable, change.after.lane.build.executable
    if "build" in change.settings and not (new and old in program):
        change.warnings.append(f"the build changes too: use {change.after.described['build']['label']}")
    return [new if new and word == old else word for word in program], flags, env


def _changed_run(run: DockerRun, change: DeploymentChange, env: dict[str, str | None]) -> DockerRun:
    options = [each for each in run.options if not (each.flag == "--env" and each.value.partition("=")[0] in env)]
    options += [option("--env", f"{name}={value}") for name, value in env.items() if value is not None]
    options += [mount_option(mount, change.after.lane.folder) for mount in change.mounts]
    return replace(run, options=tuple(options), image=change.image or run.image)


def _with_env(program: list[str], env: dict[str, str | None]) -> list[str]:
    kept = [word for word in program if not ((match := _ASSIGNMENT.fullmatch(word)) and match[1] in env)]
    written = {word.partition("=")[0] for word in program}
    unset = [word for name, value in env.items() if value is None and name not in written for word in ("-u", name)]
    at = int(kept[:1] in (["sudo"], ["exec"]))  # sudo would drop what stands before it
    assigned = [f"{name}={value}" for name, value in env.items() if value is not None]
    through_env = ["env", *unset] if unset or (assigned and at) else []
    return [*kept[:at], *through_env, *assigned, *kept[at:]]


def plain_command(side: EmittedSide) -> list[str]:
    """Build a command on the engine's usual port, without the flags that only make it show its evidence."""
    lane, engine, port = side.lane, side.engine, side.engine.serving_traits.usual_port
    build, flags = expected_build(lane, engine), [*side.words, *side.name_words]
    assignments = [f"{name}={value}" for name, value in side.env.items()]
    if chosen := lane.build.launcher:
        flags = flags if "{model}" in chosen.start else [*engine.model_words(side.model, build), *flags]
        return [*assignments, *launcher.start_command(lane, port, side.model, flags, lane.env, "", ())]
    model = engine.model_words(side.model, build)
    if container := lane.build.container:
        run = on_device(described_run(lane), lane.serve.device or "auto")
        options = [each for each in run.options if each != option("--network", NETWORK)]
        options += [mount_option(mount, None) for mount in side.described["mounts"] if not engine.stage]
        options += [option("--env", assignment) for assignment in assignments]
        options += [] if container.network == "host" else [option("--publish", f"127.0.0.1:{port}:{port}")]
        options += [] if container.entrypoint is None else [option("--entrypoint", "".join(container.entrypoint[:1]))]
        host = "127.0.0.1" if container.network == "host" else "0.0.0.0"
        command = [*(container.entrypoint or ())[1:], *container.command, *model, *engine.address_words(host, port)]
        return replace(run, options=tuple(options), command=(*command, *flags)).words
    program = build.command if lane.twin.host else side.described["argv"][: len(build.command)]
    return [*assignments, *program, *model, *engine.address_words("127.0.0.1", port), *flags]


def as_text(words: Sequence[str]) -> tuple[str, list[str]]:
    """Return the line for a shell, and the variables that stand for its secrets."""
    words = Redactor(secrets_in({}, words) - {MASK}).data(words)
    spelt, names = with_variables(words, '"${%s:?}"', _quoted)
    return " ".join(spelt) + "\n", names


def _quoted(word: str) -> str:
    """Quote a word for a shell. The name of an assignment must stay outside the quotes."""
    match = _ASSIGNMENT.fullmatch(word)
    return f"{match[1]}={match[2] and shlex.quote(match[2])}" if match else shlex.quote(word)


def with_variables(
    words: Sequence[str], reference: str, quote: Callable[[str], str] = str
) -> tuple[list[str], list[str]]:
    """Replace each masked secret with `reference % NAME`, and return the words and those names.

    A name comes from the secret's flag or variable. Left as it is, the mask would become the working key.
    """
    result, flag = [], "SECRET"
    names: list[str] = []
    for word in words:
        if match := re.match(r"--?([A-Za-z][\w-]*)", word, re.ASCII):
            flag = match[1].upper().replace("-", "_")
        if match := re.match(r"(?:--env=|-e=?)?([A-Za-z_]\w*)=", word, re.ASCII):
            flag = match[1]
        head, *rest = word.split(MASK)
        text = quote(head) if head or not rest else ""
        for piece in rest:
            names.append(f"{flag}_{len(names) + 1}" if flag in names else flag)
            text += reference % names[-1] + (piece and quote(piece))
        result.append(text)
    return result, names
