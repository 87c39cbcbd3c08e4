"""The tables and functions that describe one engine."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from lanewright.client import Client
from lanewright.engines.distribution import ScoredToken
from lanewright.engines.evidence import Capacity, Evidence
from lanewright.engines.executable import existing_path, expected_path
from lanewright.engines.flags import SupportedFlags
from lanewright.engines.knob import (
    NEVER,
    GivenFlags,
    Knob,
    KnobContext,
    ProposedKnobs,
    as_variable,
)
from lanewright.engines.log import EngineLog
from lanewright.engines.lora import Lora
from lanewright.engines.metrics import MetricNames
from lanewright.engines.serving_traits import ServingTraits
from lanewright.engines.settled import plain_name
from lanewright.engines.staging import Site, Staged
from lanewright.engines.tuning import Axis, Situation
from lanewright.lane import Lane
from lanewright.models.digest import digest_of
from lanewright.models.facts import ModelFacts
from lanewright.models.resolve import Format
from lanewright.progress import Progress

Severity = Literal["error", "warning", "info"]
PoolingTask = Literal["embeddings", "rerank"]

# What a flag can be seen to move. servers/effects.py has the request for each.
Effect = Literal["logits", "sampling", "prompt", "tools", "reasoning", "reuse", "embeddings"]


@dataclass(frozen=True)
class Flag:
    """What is known of one flag, or of a variable written as env.NAME. Any other is looked for by its name."""

    spellings: str  # the usual one last
    shows: str | None = None  # the settled setting that holds it
    # What that setting then holds: True or False for a switch, a function of the flag's value, or None if it only
    # has to move. By default the flag's own value.
    gives: Callable[[str], Any] | bool | None = str
    also: tuple[str, ...] = ()  # settings that only say the same again
    effects: tuple[Effect, ...] = ()
    must_move: bool = False  # it is inert if none of those moves
    needs: tuple[str, str] | None = None  # a setting that must not be zero for it to act, and what zero means
    trades: bool = False  # it is known to trade quality for something else
    repeats: bool = False  # given again, it adds to what was given before


@dataclass(frozen=True)
class Build:
    """One version of an engine: the command that starts it, and the flags that it knows."""

    command: tuple[str, ...]  # empty under a launcher
    label: str
    dialect: SupportedFlags = field(default_factory=SupportedFlags)
    digest: str | None = None
    model_first: bool = False  # its arguments directly follow a subcommand that takes the model as its first word


@dataclass(frozen=True)
class LogRule:
    """A line of an engine's log, with what it means and what to do about it."""

    pattern: str  # once the engine is ready, lines that differ only in their numbers are tried once
    cause: str
    remedy: str
    severity: Severity = "error"
    memory: bool = False  # as an error, it might have booted with the device to itself; as a warning, a near miss
    request: bool = False  # it failed a request, and the engine lives
    broad: bool = False  # sound runs print these words too, so the line must also have the form of an error
    after: str | None = None  # it holds only once a line has matched this pattern
    variants: tuple[LogRule, ...] = ()  # what it means more exactly, by a pattern for the other lines of that failure


warning, info = partial(LogRule, severity="warning"), partial(LogRule, severity="info")


@dataclass(frozen=True)
class Controls:
    """Changes whose effect on a lane's answers is known, each as --set takes it."""

    harmless: Callable[[Lane], list[str]] = lambda _: []  # the same sums in another order
    harmful: Callable[[Lane], tuple[str, ...]] = lambda _: ()  # flags with which the model computes something else


def _expected_build(lane: Lane) -> Build:
    if lane.build.launcher:
        return Build((), f"{lane.engine} through a launcher")
    path = expected_path(lane, lane.build.executable or lane.engine)
    return Build((path,), f"{lane.engine} at {path}")


def _installed_build(lane: Lane, progress: Progress) -> Build:
    path = existing_path(lane, lane.build.executable or lane.engine, "install it, or set build.executable")
    return replace(_expected_build(lane), digest=digest_of([path], progress))


async def _nothing(*_: object) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Engine:
    """What is known of one inference engine. The defaults describe a generic OpenAI-compatible server.

    Such a server is started as `NAME --model MODEL --host 127.0.0.1 --port PORT`, followed by its knobs' flags.
    """

    name: str
    knobs: Mapping[str, Knob] = field(default_factory=dict)
    flags: tuple[Flag, ...] = ()

    # Its models
    model_format: Format = "safetensors"
    fetches_models: bool = False  # given a hub id, it downloads the model by itself
    model_words: Callable[[str, Build], list[str]] = lambda model, _: ["--model", model]
    model_flags: tuple[str, ...] = ("--model",)
    # Each flag, with a file that comes with the lane's hub model. Only given a Progress does it download them.
    companions: Callable[[Lane, Mapping[str, Any], Progress | None], Iterable[tuple[str, Path]]] = lambda *_: ()
    stage: Callable[[Site, Mapping[str, Any]], Staged] | None = None  # given `parameters`; if it has a store

    # Its builds
    expected_build: Callable[[Lane], Build] = _expected_build  # starts and downloads nothing
    prepare_build: Callable[[Lane, Progress], Build] = _installed_build  # only for an engine on this machine
    conda_version: Callable[[Lane], str] | None = None  # the one that a lane asks for, if conda-forge has the engine
    assumed_dialect: Callable[[Lane], SupportedFlags] = lambda _: SupportedFlags()  # if its --help cannot be read
    help_flag: str = "--help"
    boot_seconds: int = 20  # a guess, until a lane has been timed
    image_command: Callable[[str], tuple[str, ...]] = lambda _: ()  # for an image that does not start it by itself
    build_env: Callable[[Build], dict[str, str]] = lambda _: {}  # what a build needs to start on any port

    # Its command line
    implied_knobs: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda _: {}  # where its default cannot be trusted
    evidence_words: Callable[[Lane, KnobContext], list[str]] = lambda *_: []  # flags that make it show its evidence
    verbose_args: Callable[[Sequence[str]], list[str]] = list  # a lane's args, less those that would hide the evidence
    known_issues: Callable[[KnobContext, ModelFacts], Iterable[tuple[str, str]]] = lambda *_: ()  # a knob, and why

    # Its environment
    address_variable: str | None = None  # takes HOST:PORT, in an engine that has no flags at all
    api_key_variable: str = "ENGINE_API_KEY"  # empty if it takes no key
    key_flag: str | None = None  # which passes that key on, if the engine itself reads no variable for it
    twin_env: Callable[[Lane, Collection[str]], dict[str, str]] = lambda *_: {}  # given the settings to prove
    verbose_env: Callable[[Mapping[str, str]], dict[str, str]] = lambda _: {}  # overrides what would hide the evidence
    setting_variables: str | None = None  # the prefix of variables that act as flags, which a twin must not inherit
    cache_variables: Mapping[str, str] = field(default_factory=dict)  # each with where its cache is if it is not set
    retired_variables: Mapping[str, str] = field(default_factory=dict)  # each with the knob that took its place

    # The running server
    owner: str | None = None  # what /v1/models gives as owned_by
    recognises: Callable[[Client], Awaitable[bool]] | None = None  # if that does not tell
    client: type[Client] = Client
    remedies: Mapping[str, str] = field(default_factory=dict)  # in its own settings, by the name of an audit's line
    cuts_prompts: bool = False  # it works on as much as fits of a prompt past its context, and does not refuse it
    # The flat settings that read-only GETs show, by a knob's name where there is one. Two boots give the same.
    settings: Callable[[Client], Awaitable[dict[str, Any]]] = _nothing
    trading_settings: tuple[str, ...] = ()  # those of them that are trades, and are not knobs
    # Every other flat setting that its pages and its boot log show, after its own rules. Two boots give the same.
    settled: Callable[[Evidence], dict[str, Any]] = lambda _: {}
    # The facts that the knobs' readers need, given the knobs and the names of the settings that changed.
    gather: Callable[[Client, Mapping[str, Any], Collection[str], Progress], Awaitable[dict[str, Any]]] = _nothing
    capacity: Callable[[Evidence], Capacity] = lambda _: Capacity()
    tokenize: Callable[[Client, str], Awaitable[list[int]]] | None = None
    # Given a context, a text, and whether to do the same sums in another order than usual.
    score: Callable[[Client, str, str, bool], Awaitable[list[ScoredToken]]] | None = None
    render_chat: Callable[[Client, Mapping[str, Any]], Awaitable[str | None]] | None = None  # a chat, as its prompt
    forcing: Callable[[str], dict[str, Any]] | None = None  # request fields that make the model write just this text
    boot_noise: float = 0.05  # how far apart two boots on a GPU may put a next-token distribution
    # Of the routes for models that write no text, the first that answers is what a server is taken to be for.
    pooling_tasks: tuple[PoolingTask, ...] = ("embeddings", "rerank")
    metrics: MetricNames = field(default_factory=MetricNames)
    controls: Controls = Controls()
    tuning: Callable[[Situation], Iterable[Axis]] = lambda _: ()  # what `tune` varies
    serving_traits: ServingTraits = field(default_factory=ServingTraits)
    lora: Lora = field(default_factory=Lora)
    # Request fields that discourage repeating the prompt.
    against_copying: Mapping[str, Any] = field(default_factory=lambda: {"frequency_penalty": 0.3})

    # Its log, as patterns
    echo: str = NEVER  # lines that only repeat the request
    listings: str = NEVER  # lines that list what it settled on: evidence for a knob, but never a fault
    received: str = NEVER  # the one of those that lists the flags it parsed, by their names in quotes
    dismissals: tuple[str, ...] = ()  # lines whose first group is a flag or variable that it does not act on
    log_prefix: str = r"(?P<level>)"  # what stands before a message
    signature: str = NEVER  # lines that no other engine writes
    booting: str = NEVER
    ready: str = NEVER
    busy: str = NEVER  # a request is being worked on
    idle: str = NEVER  # one has ended
    leaving: str = NEVER  # it shuts down or unloads its model, on purpose
    harmless: str = NEVER  # warnings that sound runs print
    log_rules: tuple[LogRule, ...] = ()  # its own; faults/ has those that engines share
    remedy_words: Mapping[str, str] = field(default_factory=dict)  # its settings, for the remedies in faults/
    embeds: tuple[str, ...] = ()  # the engines whose lines appear in its log

    # How its users start it, for `import`
    program: str = NEVER  # a pattern for the words before the arguments
    image: str = NEVER  # a pattern for images that start it by themselves
    name_flags: tuple[str, ...] = ()
    name_separator: str | None = None  # between several names in one value
    knobs_of: Callable[[GivenFlags], Iterable[ProposedKnobs]] = lambda _: ()
    model_file_flags: tuple[str, ...] = ()  # that pick one file of a hub repository
    flag_variables: Mapping[str, str] = field(default_factory=dict)  # each with the flag that it acts as

    @cached_property
    def _rows(self) -> dict[str, Flag]:
        return {spelling: row for row in self.flags for spelling in row.spellings.split()}

    @cached_property
    def _usual(self) -> dict[str, str]:
        of_rows = {spelling: row.spellings.split()[-1] for spelling, row in self._rows.items()}
        return of_rows | {spelling: flag for knob in self.knobs.values() for spelling, flag in knob.spellings.items()}

    @property
    def takes_flags(self) -> bool:
        return self.address_variable is None

    def address_words(self, host: str, port: int) -> list[str]:
        return ["--host", host, "--port", str(port)] if self.takes_flags else []

    def variables(self, knobs: Mapping[str, Any]) -> dict[str, str]:
        """Return the variables that some of these knobs are."""
        return {
            self.knobs[name].flag: as_variable(value)
            for name, value in knobs.items()
            if self.knobs[name].via == "variable"
        }

    def parameters(self, knobs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the model's parameters that some of these knobs are. A knob that is a mapping holds several."""
        found: dict[str, Any] = {}
        for name, value in knobs.items():
            if self.knobs[name].via == "parameter":
                found |= value if isinstance(value, dict) else {self.knobs[name].flag: value}
        return found

    def take_variables(self, env: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the knobs that these variables say, and the other variables."""
        given = {name: knob for name, knob in self.knobs.items() if knob.via == "variable" and knob.flag in env}
        typed = {name: knob.typed_or_none([env[knob.flag].strip("\"' ")]) for name, knob in given.items()}
        knobs = {name: value for name, value in typed.items() if value is not None}
        return knobs, {name: value for name, value in env.items() if name not in self.variables(knobs)}

    def usual(self, flag: str) -> str:
        """Return a flag's usual spelling."""
        name, dot, key = flag.partition(".")
        return self._usual.get(flag) or self._usual.get(name, name) + dot + key

    def flag_row(self, setting: str) -> Flag | None:
        """Return what is known of a flag, or of a variable written as env.NAME."""
        flag = self.flag_of(setting)
        return self._rows.get(flag) or self._rows.get(flag.partition(".")[0])

    def flag_of(self, setting: str) -> str:
        """Return the flag that a variable acts as. Any other setting stays as it is."""
        name, prefix = setting.removeprefix("env."), self.setting_variables
        if name != setting and prefix and name.startswith(prefix):
            return self.flag_variables.get(name) or f"--{name.removeprefix(prefix).lower().replace('_', '-')}"
        return setting

    def read(self, knobs: Mapping[str, Any], log: EngineLog, facts: Mapping[str, Any] | None = None) -> Evidence:
        """Return the evidence in a log and in any facts, with the capacity that it shows."""
        evidence = Evidence(knobs, log.without(self.echo), facts or {})
        return replace(evidence, capacity=self.capacity(evidence))

    def dismissed_in(self, log: EngineLog) -> dict[str, str]:
        """Return each flag or variable that the log says is not acted on, with that line."""
        return {plain_name(hit[1]): hit.quote for pattern in self.dismissals for hit in log.hits(pattern)}

    def received_in(self, log: EngineLog) -> dict[str, str]:
        """Return each flag that the log says was parsed, with the number of that line."""
        echo = log.first(self.received)
        return dict.fromkeys(re.findall(r"'(\w+)':", echo.line.text), f"log line {echo.line.number}") if echo else {}
