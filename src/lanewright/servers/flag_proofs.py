"""Prove changed flags and variables, and find side effects, by comparing two sides' profiles. No I/O.

The first case that applies gives the status:

- inert, if the log says that the flag is ignored, or it needs something that is off
- overridden, if its setting holds another value
- proven, if the behaviour that it should move has moved; inert, if that has not and the flag does nothing else
- resolved, if its setting moved; inert, if its setting is as in the baseline and nothing else changed
- resolved, if no setting has its name, but it is the only change and some setting moved
- proven, if it is the only change and the engine is clearly faster
- unknown otherwise
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lanewright.config.diff import Change, diff, value_text
from lanewright.engines.base import Effect, Engine, Flag
from lanewright.engines.evidence import Reading, Status
from lanewright.engines.flags import is_flag_or_variable, stem
from lanewright.engines.lora import NO_EFFECT
from lanewright.engines.openai import OPENAI
from lanewright.engines.registry import ENGINES
from lanewright.engines.settled import OF_THE_MODEL, holds, plain_name
from lanewright.servers.effects import compared
from lanewright.servers.flag_fields import ANY, effects_of, expected, fields_of, is_secret, to_prove
from lanewright.servers.profile import Profile
from lanewright.servers.proofs import Proof

_NAMES_OF_THE_CHANGE = ("build", "model_file")
_MOST_QUOTED = 4
_UNLISTED = Flag("")
_NO_TRACE = "check its spelling and what it needs; if you know that it acts, `promote --override` ships it"
_ALONE = "try it alone, since another change could have hidden or caused its effect"


@dataclass(frozen=True)
class SettingsDiff:
    """What two sides show, and the changes that were asked for."""

    baseline: Profile
    candidate: Profile
    changes: Sequence[Change]

    def proofs(self) -> list[Proof]:
        """Return the candidate's proofs, with one for each flag or variable that changed."""
        if self.candidate.knobs is None:
            return []
        judged = [self._proof(change) for change in self.changes if self._needs_proof(change)]
        names = {self._engine.usual(proof.knob) for proof in judged}
        return [*(proof for proof in self.candidate.proofs if self._engine.usual(proof.knob) not in names), *judged]

    def side_effects(self) -> list[Change]:
        """Return the settings that moved although no change names them."""
        asked_for = {name for change in self.changes for name in fields_of(self._engine, change, self._after)}
        other_model = not self.baseline.has_same_weights(self.candidate)
        return [
            change
            for name, change in self._moved.items()
            if name not in asked_for and not (other_model and name.startswith(OF_THE_MODEL))
        ]

    @cached_property
    def _engine(self) -> Engine:
        return ENGINES.get(self.candidate.engine, OPENAI)

    @cached_property
    def _before(self) -> dict[str, Any]:
        return self.baseline.all_settings if self.baseline.engine == self.candidate.engine else {}

    @cached_property
    def _after(self) -> dict[str, Any]:
        return self.candidate.all_settings

    @cached_property
    def _moved(self) -> dict[str, Change]:
        """A setting that only one side shows is unknown on the other, and has not moved."""
        both = [name for name in self._after if name in self._before and name not in _NAMES_OF_THE_CHANGE]
        moved = diff(*({name: side[name] for name in both} for side in (self._before, self._after)))
        return {change.setting: change for change in moved}

    @property
    def _is_upgrade(self) -> bool:
        return any(change.setting in ("build", "engine") for change in self.changes)

    def _needs_proof(self, change: Change) -> bool:
        """A flag that gave way to its knob or to its opposite is proven with that."""
        if not is_flag_or_variable(change.setting):
            return False
        flag, knobs = self._engine.usual(change.setting), self._engine.knobs
        successors = (each.setting for each in self.changes if each.candidate is not None)
        return change.candidate is not None or not any(
            flag in knobs[name].spellings if name in knobs else stem(self._engine.usual(name)) == stem(flag)
            for name in successors
        )

    def _others(self, change: Change) -> list[Change]:
        return [
            each
            for each in self.changes
            if each != change and not is_secret(each) and (self._needs_proof(each) or not to_prove([each]))
        ]

    def _proof(self, change: Change) -> Proof:
        reading, value = self._reading(change), change.candidate
        if value is None and self._is_upgrade and reading.status in ("inert", "unknown"):
            reading = reading.marked("unproven", "an upgrade may leave a flag behind; its side effects are listed")
        if reading.status == "unknown" and self.baseline.engine != self.candidate.engine:
            reading = reading.marked("unproven", "the baseline is another engine, so there is nothing to compare")
        assert reading.status
        remedy = self._remedy(change) if reading.status == "unknown" else None
        return Proof(
            change.setting, value, _emitted(change), reading.observed, reading.status, "\n".join(reading.quotes), remedy
        )

    def _remedy(self, change: Change) -> str:
        if set(effects_of(self._engine, change, self._after)) & self.candidate.behaviour.keys() - {
            *self.baseline.behaviour
        }:
            return "compare it with a twin of the baseline, which can be asked the same requests"
        return _ALONE if self._others(change) else _NO_TRACE

    def _reading(self, change: Change) -> Reading:
        if is_secret(change):
            return Reading(None, ("a secret is not a setting",), "unproven")
        row = self._engine.flag_row(change.setting) or _UNLISTED
        name = plain_name(self._engine.usual(self._engine.flag_of(change.setting)))
        side = self.baseline if change.candidate is None else self.candidate
        if line := side.dismissed.get(name):
            return Reading(None, (line,), "inert")
        if row.needs and self._after.get(row.needs[0]) == 0 and row.needs[0] not in self._moved:
            return Reading(None, (f"{row.needs[1]} ({row.needs[0]} = 0)",), "inert")

        reading = self._in_settings(change)
        if reading.status == "overridden":
            return reading
        moved, accounts = self._in_behaviour(change)
        reading = replace(reading, quotes=(*accounts, *reading.quotes) if moved else (*reading.quotes, *accounts))
        if moved:
            return reading.marked("proven")
        if moved is False and row.must_move and not self._is_upgrade:
            return reading.marked("inert")
        if reading.status:
            return reading
        received = side.received.get(name.partition(".")[0])
        lines = (f"{received} shows only that it was received",) if received else ()
        return Reading(None, ("it left no trace in the engine's settings", *reading.quotes, *lines), "unknown")

    def _in_settings(self, change: Change) -> Reading:
        """Judge it by the settings that show it. The status is None if they do not tell."""
        removed = change.candidate is None
        wanted = expected(self._engine, change.setting, change.baseline if removed else change.candidate, self._after)
        if not wanted:
            return self._by_what_else_moved(change)
        held = {name: None if asked is ANY else holds(self._after[name], asked) for name, asked in wanted.items()}
        # One name may stand in several sections, of which the flag sets only one.
        agreeing = {name.rpartition(".")[2] for name in held if held[name]}
        contrary = [name for name in held if held[name] is False and name.rpartition(".")[2] not in agreeing]
        moved = [name for name in wanted if name in self._moved]
        if contrary and not removed:
            return self._quoting(contrary, "overridden")
        if moved:
            return self._quoting(moved, "resolved")
        if removed and contrary and not all(name in self._before for name in contrary):
            return self._quoting(contrary, "resolved")
        compared_with_baseline = any(name in self._before for name in wanted)
        # A flag may hold a setting where it is, against another change that would have moved it.
        if agreeing and not removed and (not compared_with_baseline or self._moved or self._is_upgrade):
            return self._quoting([name for name in held if held[name]], "resolved")
        if agreeing or compared_with_baseline:
            why = "the engine does the same without it" if removed else "the baseline has the same"
            return self._quoting(list(wanted), "inert").marked("inert", why)
        return self._quoting(list(wanted), None)

    def _by_what_else_moved(self, change: Change) -> Reading:
        """Credit a change with what moved, if it is the only one. A known flag has to show where it should."""
        row = self._engine.flag_row(change.setting)
        if self._moved and not self._others(change) and not (row and row.must_move):
            return self._quoting(list(self._moved), "resolved").marked("resolved", "nothing else was changed")
        return Reading(None, ())

    def _quoting(self, names: Sequence[str], status: Status | None) -> Reading:
        lines = []
        for name in names[:_MOST_QUOTED]:
            was = f" (the baseline's is {value_text(self._before[name])})" if name in self._moved else ""
            lines.append(f"the engine's {name} is {value_text(self._after[name])}{was}")
        return Reading(self._after[names[0]], tuple(lines), status)

    def _in_behaviour(self, change: Change) -> tuple[bool | None, list[str]]:
        """Return whether it moved any behaviour, or None if that cannot be told, and an account of each."""
        before, after = self.baseline.behaviour, self.candidate.behaviour
        effects, placed = effects_of(self._engine, change, self._after), self.candidate.capacity.placement
        noise = NO_EFFECT if placed and not placed.on_gpu else self._engine.boot_noise
        seen = {
            effect: compared(effect, before[effect], after[effect], noise)
            for effect in effects
            if effect in before and effect in after
        }
        if credited := [text for effect, (moved, text) in seen.items() if moved and self._owns(effect, change)]:
            return True, credited
        still = [text for moved, text in seen.values() if not moved]
        return (False if effects and len(still) == len(effects) else None), still

    def _owns(self, effect: Effect, change: Change) -> bool:
        """Almost any change moves the logits, and so a sampled reply. Flags of one kind share the credit."""
        if effect not in ("logits", "sampling"):
            return True
        row = self._engine.flag_row(change.setting)
        for other in self._others(change):
            theirs = self._engine.flag_row(other.setting)
            is_akin = row and theirs and effect in theirs.effects
            is_apart = effect == "logits" and theirs and theirs.effects and "logits" not in theirs.effects
            if not (is_akin or is_apart):
                return False
        return True


def _emitted(change: Change) -> str:
    if change.candidate is None:
        return ""
    if change.setting.startswith("env."):
        return f"{change.setting.removeprefix('env.')}={shlex.quote(change.candidate)}"
    return change.setting if change.candidate is True else shlex.join((change.setting, change.candidate))
