"""Describe a run's change as flags, variables, an image, a model and mounts, and apply it to the user's own flags."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lanewright.compare.run import Run
from lanewright.config.knobs import Flags, take_knobs
from lanewright.engines.base import Engine
from lanewright.engines.flags import is_flag_or_variable, mentions, options
from lanewright.engines.llamacpp.companions import WITH_PROJECTOR
from lanewright.engines.registry import ENGINES
from lanewright.importers.lane import HUB_FLAGS
from lanewright.lane import Lane
from lanewright.models.resolve import HUB_NAME
from lanewright.production.settings import delta, identity
from lanewright.redact import MASK
from lanewright.servers.launch.invocation import docker_run_of
from lanewright.store.runs import Record

Flag = tuple[str, tuple[str, ...], list[str]]  # its usual spelling, its values, and its words as written


@dataclass(frozen=True)
class EmittedSide:
    """One side of a run, as the flags, image and mounts that a deployment would give it."""

    lane: Lane  # with its secrets masked
    described: Record
    words: list[str]  # of its knobs and args, as the canary gave them
    unasked: list[str]  # switches that every lane gets, and that only repeat what an engine does anyway

    @classmethod
    def of(cls, run: Run, side: str) -> EmittedSide:
        described, proofs = run.described(side), run.proofs if side == "candidate" else run.baseline_proofs
        lane = Lane.model_validate(described["settings"]).read_from(Path(described["file"]), {})
        proofs = [proof for proof in proofs if proof.status != "unproven" and not is_flag_or_variable(proof.knob)]
        proofs = proofs if ENGINES[lane.engine].takes_flags else []
        knobs = dict.fromkeys(proof.emitted for proof in proofs)  # some share a flag
        words = [*(word for emitted in knobs for word in shlex.split(emitted)), *lane.args]
        unasked = [each.emitted for each in proofs if each.requested is True and each.knob not in lane.knobs]
        return cls(lane, described, words, [*unasked, WITH_PROJECTOR])

    @property
    def engine(self) -> Engine:
        return ENGINES[self.lane.engine]

    @property
    def env(self) -> dict[str, str]:
        """The lane's variables, with the knobs that are variables."""
        return self.lane.env | self.engine.variables(self.described["knobs"])

    @property
    def parameters(self) -> dict[str, Any]:
        """The knobs that are stored with the model, which no command or variable can carry."""
        return self.engine.parameters(self.described["knobs"])

    @property
    def image(self) -> str | None:
        run = docker_run_of(self.lane)
        return run.image if run else None

    @property
    def model(self) -> str:
        """The model's path, or its hub name where the engine can fetch that by itself."""
        fetches = self.engine.fetches_models and HUB_NAME.fullmatch(self.lane.model)
        return self.lane.model if fetches else str(self.described["model"]["path"])

    @property
    def name_words(self) -> list[str]:
        """The flags that give its name and, where the engine reads no variable for it, its key."""
        flags, key_flag = self.engine.name_flags, self.engine.key_flag
        name = [flags[-1], self.lane.name] if flags and not mentions(self.words, *flags) else []
        has_key = self.engine.api_key_variable in self.lane.env
        return name + ([key_flag, MASK] if key_flag and has_key and not mentions(self.words, key_flag) else [])

    @property
    def mounts(self) -> list[str]:
        own = self.lane.build.container.mounts if self.lane.build.container else ()
        return [*own, *self.described.get("mounts", ())]


class DeploymentChange:
    """What a run changed, with the warnings that arise while it is fitted to a deployment."""

    def __init__(self, run: Run) -> None:
        self.before, self.after = EmittedSide.of(run, "baseline"), EmittedSide.of(run, "candidate")
        self.engine = self.after.engine
        self.settings = delta(identity(run.described("baseline")), identity(run.described("candidate")))
        self.env = delta(self.before.env, self.after.env)
        self.image = self.after.image if self.after.image != self.before.image else None
        self.mounts = [mount for mount in self.after.mounts if mount not in self.before.mounts]
        self.warnings: list[str] = []
        if self.engine.stage:
            self.mounts = []  # of the twin's own store
            self.warnings += self._in_the_store()

    def _in_the_store(self) -> Iterator[str]:
        """Yield what the user must do in a store that Lanewright only reads."""
        if "model" in self.settings:
            yield f"the model changes too: create or pull {self.after.lane.model}, and have your clients ask for it"
        changed = delta(self.before.parameters, self.after.parameters)
        for name, value in changed.items():
            values = value if isinstance(value, list) else [value]
            lines = " and ".join(f"`PARAMETER {name} {json.dumps(each)}`" for each in values)
            step = f"remove {name} from" if value is None else f"put {lines} in"
            yield f"{name} is stored with the model: {step} its Modelfile, and create it again"
        if same := [f"{name} {value}" for name, value in self.after.parameters.items() if name not in changed]:
            yield f"the run also had the parameters {', '.join(same)}, which your model may not"

    def removed_variables(self, given: Collection[str]) -> list[str]:
        """Return those of a deployment's variables that act as a flag which the change takes away."""
        changed = changed_flags(self.before.words, self.after.words, self.engine)
        gone = [flag for flag in changed if not mentions(self.after.words, flag)]
        return [name for name, flag in self.engine.flag_variables.items() if name in given and flag in gone]

    def apply_to(
        self, words: Sequence[str], source: str, variables: Collection[str] = (), escape: Callable[[str], str] = str
    ) -> list[str]:
        """Return a deployment's flags with the change made, and warn where they differ from what was tried."""
        if not self.engine.takes_flags:
            return list(words)
        old, new = ([escape(word) for word in side.words] for side in (self.before, self.after))
        result, unlike = patched(words, old, new, self.engine)
        if unlike and not self._means_the_baseline(words):
            self.warnings.append(f"{source} is not the run's baseline in {', '.join(unlike)}")
        by_variable = [flag for name, flag in self.engine.flag_variables.items() if name in variables]
        tried = [word for word in new if word not in self.after.unasked]
        if missing := lacking([*result, *by_variable], tried, self.engine):
            self.warnings.append(f"the run also had {missing}, which {source} does not pass")
        return self._with_model(result, escape) if "model" in self.settings else result

    def _means_the_baseline(self, words: Sequence[str]) -> bool:
        """Return whether the flags only spell the baseline's knobs in another way, such as 32k."""
        knobs = take_knobs(Flags(words, self.engine), self.engine)
        return bool(knobs) and knobs == self.before.lane.knobs

    def _with_model(self, words: list[str], escape: Callable[[str], str]) -> list[str]:
        """Replace the model, but only where the deployment names it as the lane does and so shares its paths."""
        old, new, engine = self.before.lane.model, self.after.lane.model, self.engine
        places = [at for at, word in enumerate(words) if old in (word, word.partition("=")[2])]
        naming = [at for at in places if not (at and words[at - 1] in engine.name_flags)]
        if not naming or mentions(words, *engine.model_file_flags):
            self.warnings.append(f"the model changes too: name {new}")
            return words
        at, result = naming[0], list(words)
        flag = words[at].partition("=")[0] if words[at] != old else words[at - 1] if at else ""
        if flag in HUB_FLAGS and HUB_NAME.fullmatch(new) and not new.endswith(".gguf"):
            result[at] = words[at].replace(old, new)
            self.mounts = []
        else:
            result[at] = words[at].replace(old, escape(self.after.model))
            if flag in HUB_FLAGS:
                result[at - (words[at] == old)] = result[at - (words[at] == old)].replace(flag, "--model", 1)
        # An engine with no name of its own is called by its model's, and clients must not notice the change.
        return result if mentions(words, *engine.name_flags) else [*result, *self._old_name()]

    def _old_name(self) -> list[str]:
        side = replace(self.before, words=[])
        named = Flags(self.before.words, self.engine).given
        return next(([flag, *named[flag]] for flag in self.engine.name_flags if flag in named), side.name_words)


def _flags(words: Sequence[str], engine: Engine) -> list[Flag]:
    usual = {spelling: flag for knob in engine.knobs.values() for spelling, flag in knob.spellings.items()}
    found = options(words)
    return [
        (usual.get(option.flag, option.flag), option.values, list(words[option.position : end]))
        for option, end in zip_longest(found, [option.position for option in found[1:]])
    ]


def _values(flags: Sequence[Flag], name: str) -> list[tuple[str, ...]]:
    return [given for flag, given, _ in flags if flag == name]


def changed_flags(before: Sequence[str], after: Sequence[str], engine: Engine) -> list[str]:
    old, new = _flags(before, engine), _flags(after, engine)
    names = dict.fromkeys(flag for flag, *_ in (*old, *new))
    return [name for name in names if _values(old, name) != _values(new, name)]


def patched(
    words: Sequence[str], before: Sequence[str], after: Sequence[str], engine: Engine
) -> tuple[list[str], list[str]]:
    """Return `words` with the change made, and the flags in which they are not the baseline."""
    theirs, old, new = (_flags(each, engine) for each in (words, before, after))
    changed = changed_flags(before, after, engine)
    owed = {name: [word for flag, _, written in new if flag == name for word in written] for name in changed}
    result = list(words[: len(words) - sum(len(written) for *_, written in theirs)])
    for flag, given, written in theirs:
        if flag not in changed:
            result += written
            continue
        known = [*_values(old, flag), *_values(new, flag)]
        own = next((len(each) for each in known if each and given[: len(each)] == each), max(map(len, known)))
        result += [*owed.pop(flag, []), *given[own:]]  # what follows its values stays, such as a model named last
    result += [word for written in owed.values() for word in written]
    present = dict.fromkeys(flag for flag, *_ in theirs)
    tested = {flag for knob in engine.knobs.values() for flag in knob.spellings.values()}
    return result, [flag for flag in present if flag in tested and _values(theirs, flag) != _values(old, flag)]


def lacking(words: Sequence[str], tried: Sequence[str], engine: Engine) -> str:
    present = {flag for flag, *_ in _flags(words, engine)}
    return " ".join(word for flag, _, written in _flags(tried, engine) if flag not in present for word in written)
