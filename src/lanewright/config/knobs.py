"""From an engine's flags to knobs. A flag that a knob cannot say exactly stays in args."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from lanewright.engines.base import Engine
from lanewright.engines.flags import options
from lanewright.engines.knob import GivenFlags

# A twin answers plain HTTP at the root of a loopback port.
ADDRESS_FLAGS = (
    "--host --port --uds --api-prefix --ssl-key-file --ssl-cert-file --ssl-keyfile --ssl-certfile --ssl-ca-certs "
    "--ssl-cert-reqs"
).split()


class Flags:
    """A command line from which known flags are taken out, leaving the rest as they were written."""

    def __init__(self, words: Sequence[str], engine: Engine) -> None:
        usual = {spelling: flag for knob in engine.knobs.values() for spelling, flag in knob.spellings.items()}
        found = options(words)
        self.leading = list(words[: found[0].position] if found else words)
        self._left = [(usual.get(option.flag, option.flag), option.values, option.words) for option in found]

    @property
    def given(self) -> GivenFlags:
        """Each flag's values. Of a flag that is repeated, the engines take the last."""
        return {flag: values for flag, values, _ in self._left}

    def repeats(self, flag: str) -> bool:
        return len({values for name, values, _ in self._left if name == flag}) > 1

    def take(self, *flags: str) -> tuple[str, ...]:
        taken = [values for flag, values, _ in self._left if flag in flags]
        self._left = [entry for entry in self._left if entry[0] not in flags]
        return taken[-1] if taken else ()

    def drop_address(self) -> None:
        for flag in ADDRESS_FLAGS:
            self.leading += self.take(flag)[1:]  # the model may come after it

    def rest(self) -> list[str]:
        return [word for _, _, words in self._left for word in words]


def take_knobs(flags: Flags, engine: Engine) -> dict[str, Any]:
    knobs: dict[str, Any] = {}
    for proposed, used in [*engine.knobs_of(flags.given), *_one_flag_each(flags.given, engine)]:
        owned = {flag for name in proposed for flag in engine.knobs[name].spellings.values()}
        related = {flag for flag in flags.given if flag in owned or flag.partition(".")[0] in owned}
        if related - set(used) or any(map(flags.repeats, used)):
            continue
        try:
            knobs |= {name: engine.knobs[name].typed(value) for name, value in proposed.items()}
        except ValidationError:
            continue
        flags.take(*used)
    return {name: knobs[name] for name in engine.knobs if name in knobs}


def _one_flag_each(given: GivenFlags, engine: Engine) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    for name, knob in engine.knobs.items():
        flag = knob.flag
        opposite = f"--no-{flag.removeprefix('--')}"
        if opposite in knob.spellings and knob.type is bool:
            yield from (({name: each == flag}, (each,)) for each in (flag, opposite) if given.get(each) == ())
        elif knob.emit is None and not knob.part_of and len(given.get(flag, ())) == 1:
            yield {name: given[flag][0]}, (flag,)
