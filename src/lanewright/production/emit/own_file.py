"""Write a run's change back to the file that runs the engine: a llama-swap config, presets or a systemd unit.

Each result is imported again before it is shown or saved, to see that it has the change and that nothing else moved.
"""

from __future__ import annotations

import difflib
import os
from dataclasses import dataclass
from pathlib import Path

from lanewright.config.document import read_bytes, read_text
from lanewright.config.edit import as_saved
from lanewright.config.knobs import Flags
from lanewright.config.variables import DOLLAR, expand_set
from lanewright.engines.flags import by_flag, flag_value
from lanewright.errors import LanewrightError
from lanewright.files import unix_newlines, write_atomically
from lanewright.importers.command import EngineStart, Found
from lanewright.importers.flags import settled_flags
from lanewright.importers.lane import chosen_among
from lanewright.importers.recognise import kind_of
from lanewright.importers.starts import find_starts
from lanewright.importers.systemd import settings
from lanewright.production.emit import llama_swap, presets, systemd
from lanewright.production.emit.change import DeploymentChange, changed_flags
from lanewright.production.lanefile import replace_file
from lanewright.redact import MASK, Redactor, secrets_in

FORMS = {"llama-swap": "a llama-swap config", "presets": "a file of presets", "systemd": "a systemd unit"}


@dataclass(frozen=True)
class Rewritten:
    """One file, before and after the change."""

    file: Path | None  # None for a drop-in that has no place yet
    before: str
    after: str
    secrets: frozenset[str] = frozenset()

    def heading(self) -> str:
        if self.file is None:
            return "# Add this with `sudo systemctl edit NAME`, and restart the service.\n"
        return f"# Your file is unchanged. `--out {self.file}` makes this change in it.\n"

    def shown(self) -> str:
        """Return the lines that change, as a diff. The others may hold secrets that cannot be told from settings."""
        if self.file is None:
            return self.after
        old, new = (text.splitlines() for text in (self.before, self.after))
        lines = list(difflib.unified_diff(old, new, str(self.file), str(self.file), n=0, lineterm=""))
        found = secrets_in({}, [word.strip("'\"") for line in lines[2:] for word in line[1:].split()])
        return Redactor(self.secrets | found).text("".join(f"{line}\n" for line in lines))

    def write(self, out: Path) -> None:
        is_own = self.file is not None and out.resolve() == self.file.resolve()
        if not is_own and os.path.lexists(out):
            raise LanewrightError("this file exists", where=str(out), remedy=f"the change belongs in {self.file}")
        source = self.file if self.file and self.file.exists() else None
        raw = as_saved(read_bytes(source), str(source))[1](self.after) if source else self.after.encode()
        if not out.exists():  # a copy must be as private as its source
            write_atomically(out, "")
            out.chmod(source.stat().st_mode & 0o777 if source else 0o600 if self.secrets else 0o644)
        replace_file(out.resolve(), raw)


def rewritten(
    change: DeploymentChange, form: str, onto: Path | None, service: str | None, out: Path | None
) -> Rewritten:
    flags = changed_flags(change.before.words, change.after.words, change.engine)
    if MASK in repr(
        [change.env, [value for flag, value in _values(change.after.words, change).items() if flag in flags]]
    ):
        raise LanewrightError("the change has a secret, of which no copy is kept", remedy="make it by hand")
    if onto is None:
        if form != "systemd" or flags or {"model", "build"} & change.settings.keys():
            raise LanewrightError(f"this lane was not imported from {FORMS[form]}", remedy="name one with --onto")
        if (before := _text(out) if out else "").strip() and out:
            _check_kind(out, form)
        return Rewritten(out, before, systemd.with_environment(before, change.env, change.before.env))
    name, folder = str(onto), onto.absolute().parent
    _check_kind(onto, form)
    file, earlier, later = _layers(onto, out) if form == "systemd" else (onto, "", "")

    def starts(text: str) -> Found:
        return find_starts("\n".join(filter(None, (earlier, text, later))), name, folder)

    found = starts(before := _text(file))
    named = change.before.lane.name if change.before.lane.name in found else None
    start = chosen_among(found, name, service or named)
    if start.engine is not change.engine:
        raise LanewrightError(f"this runs {start.engine.name}", where=start.where, remedy="check --onto and --service")
    if form == "systemd":
        after = systemd.changed(before, name, start, change, earlier)
    else:
        after = (llama_swap if form == "llama-swap" else presets).changed(before, name, start, change)
    if form == "presets" and "build" in change.settings:
        change.warnings.append(f"the build changes too: run the router with {change.after.described['build']['label']}")
    if fault := _fault(change, start, found, starts(after), folder, has_variables=form != "presets"):
        raise LanewrightError(fault, where=start.where, remedy="make the change by hand; --emit command shows it")
    plain = {name: expand_set(value).replace(DOLLAR, "$") for name, value in start.env.items()}
    own = secrets_in(plain, [word.replace(DOLLAR, "$") for word in (*start.written, *start.words)])
    return Rewritten(file, before, after, frozenset(secret for secret in own if secret in after or secret in before))


def _text(file: Path) -> str:
    return unix_newlines(read_text(file)) if file.exists() else ""


def _check_kind(file: Path, form: str) -> None:
    if kind_of(read_text(file)) != form:
        raise LanewrightError(f"this is not {FORMS[form]}", where=str(file), remedy="check --emit, --onto and --out")


def _layers(unit: Path, out: Path | None) -> tuple[Path, str, str]:
    """Return the file to change, and what systemd reads before and after it. That is the last with a say, or `out`."""
    folder = Path(f"{unit}.d")
    chosen = folder / out.name if out and out.absolute().parent.resolve() == folder.resolve() else None
    files = [unit, *sorted({*folder.glob("*.conf"), *filter(None, [chosen])})]
    deciding = [file for file in files if any(settings(_text(file))[key] for key in ("ExecStart", "Environment"))]
    at = files.index(chosen or [unit, *deciding][-1])
    return files[at], "\n".join(map(_text, files[:at])), "\n".join(map(_text, files[at + 1 :]))


def _values(words: list[str], change: DeploymentChange) -> dict[str, str | bool]:
    return {flag: flag_value(given) for flag, given in by_flag(words, change.engine.usual).items()}


def _fault(
    change: DeploymentChange, start: EngineStart, before: Found, after: Found, folder: Path, has_variables: bool
) -> str | None:
    """Say what is wrong with a rewritten file, going by the engines that it starts."""

    def settled(each: EngineStart) -> dict[str, str | bool]:
        flags = Flags(settled_flags(each, dict(each.env), folder, []).rest(), change.engine)
        flags.take(*change.engine.model_flags, *change.engine.name_flags)
        return _values(flags.rest(), change)

    def as_started(each: object) -> object:
        return (each.program, each.words, each.env) if isinstance(each, EngineStart) else None

    key = next(key for key, each in before.items() if each is start)
    if others := [
        other for other in before if other != key and as_started(before[other]) != as_started(after.get(other))
    ]:
        return f"the change would also reach {', '.join(others)}, through a YAML anchor"
    if not isinstance(result := after.get(key), EngineStart):
        return "the change cannot be written here"
    old, new, had, has = (
        _values(change.before.words, change),
        _values(change.after.words, change),
        *map(settled, (start, result)),
    )
    outside = {*change.engine.model_flags, *change.engine.name_flags}
    moved = {flag: new.get(flag) for flag in old.keys() | new.keys() if old.get(flag) != new.get(flag)}
    moved |= {
        change.engine.flag_of(f"env.{name}"): has.get(change.engine.flag_of(f"env.{name}")) for name in change.env
    }
    wrong = [flag for flag in (had | has | moved).keys() - outside if has.get(flag) != moved.get(flag, had.get(flag))]
    env = {name: expand_set(value).replace(DOLLAR, "$") for name, value in result.env.items()}
    wrong += [name for name, value in change.env.items() if has_variables and env.get(name) != value]
    if wrong:
        return f"{', '.join(sorted(wrong))} cannot be changed here, as another file sets it or this one cannot spell it"
    return None
