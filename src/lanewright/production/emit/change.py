"""What a run changed, in the terms of a deployment: flags, variables, an image, a model and mounts."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions
from lanewright.engines.registry import ENGINES
from lanewright.importers.knobs import Flags, take_knobs
from lanewright.importers.lane import HUB_FLAGS
from lanewright.lane import Lane
from lanewright.models.resolve import HUB_NAME
from lanewright.production.emit.flags import changed_flags, lacking, patched
from lanewright.production.settings import delta, identity
from lanewright.servers.launch.companions import WITH_PROJECTOR
from lanewright.servers.launch.invocation import docker_run_of
from lanewright.store.runs import Record


@dataclass(frozen=True)
class Side:
    lane: Lane  # with its secrets masked
    described: Record
    words: list[str]  # of its knobs and args, as the canary gave them
    unasked: list[str]  # switches that every lane gets, and that only repeat what an engine does anyway

    @classmethod
    def of(cls, run: Record, side: str) -> Side:
        described, proofs = run[side], run["proofs" if side == "candidate" else "baseline_proofs"]
        lane = Lane.model_validate(described["settings"]).read_from(Path(described["file"]), {})
        proofs = [proof for proof in proofs if proof["status"] != "unproven"]
        knobs = dict.fromkeys(proof["emitted"] for proof in proofs)  # some share a flag
        words = [*(word for emitted in knobs for word in shlex.split(emitted)), *lane.args]
        unasked = [each["emitted"] for each in proofs if each["requested"] is True and each["knob"] not in lane.knobs]
        return cls(lane, described, words, [*unasked, WITH_PROJECTOR])

    @property
    def engine(self) -> Engine:
        return ENGINES[self.lane.engine]

    @property
    def image(self) -> str | None:
        run = docker_run_of(self.lane)
        return run.image if run else None

    @property
    def model(self) -> str:
        """As the engine is given it, or by its hub name where the engine can fetch that by itself."""
        fetches = self.engine.model_format != "gguf" and HUB_NAME.fullmatch(self.lane.model)
        return self.lane.model if fetches else str(self.described["model"]["path"])

    @property
    def name_words(self) -> list[str]:
        return [] if mentions(self.words, *self.engine.name_flags) else [self.engine.name_flags[-1], self.lane.name]

    @property
    def mounts(self) -> list[str]:
        own = self.lane.build.container.mounts if self.lane.build.container else ()
        return [*own, *self.described.get("mounts", ())]


class Change:
    def __init__(self, run: Record) -> None:
        self.before, self.after = Side.of(run, "baseline"), Side.of(run, "candidate")
        self.engine = self.after.engine
        self.settings = delta(identity(run["baseline"]), identity(run["candidate"]))
        self.env = delta(self.before.lane.env, self.after.lane.env)
        self.image = self.after.image if self.after.image != self.before.image else None
        self.mounts = [mount for mount in self.after.mounts if mount not in self.before.mounts]
        self.warnings: list[str] = []

    def removed_variables(self, given: Collection[str]) -> list[str]:
        """Return those of a deployment's variables that act as a flag which the change takes away."""
        changed = changed_flags(self.before.words, self.after.words, self.engine)
        gone = [flag for flag in changed if not mentions(self.after.words, flag)]
        return [name for name, flag in self.engine.flag_variables.items() if name in given and flag in gone]

    def made_in(
        self, words: Sequence[str], source: str, variables: Collection[str] = (), escape: Callable[[str], str] = str
    ) -> list[str]:
        """Return a deployment's flags with the change made, and warn where they differ from what was tried."""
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
        """Whether the flags only spell the baseline's knobs in another way, such as 32k."""
        knobs = take_knobs(Flags(words, self.engine), self.engine)
        return bool(knobs) and knobs == self.before.lane.knobs

    def _with_model(self, words: list[str], escape: Callable[[str], str]) -> list[str]:
        """Only where the deployment names the model as the lane does, since only then are the lane's paths its own."""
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
