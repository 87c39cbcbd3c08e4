"""Emit a run's change for a deployment that Lanewright does not run: a command, a patch, or its own file."""

from __future__ import annotations

import shlex
from pathlib import Path

from lanewright.compare.run import Run
from lanewright.config.document import read_text
from lanewright.errors import LanewrightError
from lanewright.importers.compose_files import override_of
from lanewright.importers.lane import chosen_start, command_as_written
from lanewright.production.emit import command, own_file
from lanewright.production.emit.change import DeploymentChange
from lanewright.production.emit.patch import as_patch, override_heading, write_override
from lanewright.production.policy import cautions, check_verdict, masked_reason
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record

_KUBERNETES_HEADING = "# Your manifest is unchanged. Give this to `kubectl patch --patch-file`, or to kustomize.\n"


def emit_recorded(
    store: ProductionStore,
    run: Run,
    override: str | None,
    form: str,
    onto: Path | None,
    service: str | None,
    out: Path | None = None,
) -> Record:
    """Emit a stored run's change. Production does not change, so the history gets an entry only for an override."""
    check_verdict(run, override)
    change = DeploymentChange(run)
    secret: list[str] = []
    holder, heading, rewritten = "the environment", "", None
    if form == "command":
        text, secret = _as_command(change, onto, service)
    elif form in own_file.FORMS:
        rewritten = own_file.rewritten(change, form, *_imported_from(change, onto, service), out)
        text, heading = rewritten.shown(), rewritten.heading()
    else:
        onto, service = _imported_from(change, onto, service) if form == "compose" else (onto, service)
        text, secret, holder = as_patch(change, form, onto, service)
        heading = _KUBERNETES_HEADING if form == "kubernetes" else override_heading(onto)
    warnings = [*cautions(run), *dict.fromkeys(change.warnings)]
    if secret:
        warnings.append(f"secrets are never printed, so {holder} must hold {', '.join(dict.fromkeys(secret))}")
    if out and rewritten:
        rewritten.write(out)
    elif out:
        _write(out, text, form, onto)
    entry = {"run": run.id, "reason": masked_reason(override), "changes": run.document()["changes"]}
    if override:
        store.append(run.lane, "emit", "done", entry)
    return {"lane": run.lane, **entry, "form": form, "text": text if out else heading + text, "warnings": warnings}


def _write(out: Path, text: str, form: str, onto: Path | None) -> None:
    if onto and out.resolve() == onto.resolve():
        remedy = f"name {override_of(onto) if form == 'compose' else 'another'}"
        raise LanewrightError("your deployment's own file is only read", where=str(out), remedy=remedy)
    if form == "compose":
        write_override(out, text)
    elif out.exists():
        raise LanewrightError("this file exists", where=str(out), remedy="name another, or remove it first")
    else:
        out.write_text(text, encoding="utf-8")


def _imported_from(change: DeploymentChange, onto: Path | None, service: str | None) -> tuple[Path | None, str | None]:
    """Fill in the file and the service that the lane was imported from."""
    origin = change.before.lane.imported
    file = change.before.lane.folder / origin.file if origin.file else None
    if file and file.is_file() and (onto is None or onto.resolve() == file.resolve()):
        return onto or file, service or origin.service
    return onto, service


def _as_command(change: DeploymentChange, onto: Path | None, service: str | None) -> tuple[str, list[str]]:
    origin = change.before.lane.imported
    if onto:
        start = chosen_start(read_text(onto), str(onto), onto.absolute().parent, service, onto.absolute())
        if (written := command_as_written(start)) is None:
            raise LanewrightError("it starts its engine inside a script", where=start.where, remedy="leave out --onto")
        return command.as_text(command.own_command(change, *written, str(onto)))
    if service:
        raise LanewrightError("--service chooses from a file", remedy="name the file with --onto")
    if origin.flags:
        program, flags = shlex.split(origin.program or ""), shlex.split(origin.flags)
        return command.as_text(command.own_command(change, program, flags, "the imported command"))
    return command.as_text(command.plain_command(change.after))
