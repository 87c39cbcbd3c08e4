"""A short account of a failure, for the engine's makers. It has no keys, no folders and none of the user's text."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from lanewright import paths
from lanewright.engines.flags import parsed_json, without
from lanewright.redact import Redactor, masked_env
from lanewright.search.bisect.failure import Failure
from lanewright.search.bisect.trials import Request, Trial
from lanewright.servers.launch.launch import Launch
from lanewright.servers.side import Side

_LEFT_OUT = "<left out>"
_LONGEST_REQUEST = 2000
# A number, a name or a short list of them. Anything else may be a prompt, a template or an address.
_PLAIN = re.compile(r"(?!.*(://|@(?!sha256:)|\d+(\.\d+){3}))[\x21-\x7e]{0,120}")
_PATH = re.compile(r"(?<![\w.:/<-])(?:~|\.\.?)?/(?!v1/|api/)(?:[^\s/'\"=,]+/)+")
_HOME = re.compile(r"/(?:home|Users)/[^\s/'\",]+(?![^\s'\",])")


def reproduction(good: Launch, trial: Trial, failure: Failure, guilty: Sequence[str], last_good: str | None) -> str:
    """Return Markdown. `trial` is the one that confirmed the guilty changes."""
    assert trial.run and trial.run.baseline and trial.run.candidate and trial.launch
    bad, result, own_text = trial.launch, trial.result, failure.asked.workload or failure.asked.material
    public = _Public(good, bad)
    sides = ("works", good, trial.run.baseline), ("fails", bad, trial.run.candidate)
    commands = [line for word, launch, side in sides for line in public.command(word, launch, side)]
    change = ", ".join(map(public.word, guilty))
    models = dict.fromkeys(public.model(launch) for launch in (good, bad))
    lines = [
        f"- Change: `{change}`" + (f", after `{public.word(last_good)}`, the last good one" if last_good else ""),
        f"- Model: {', then '.join(models)}",
        f"- Seen, by Lanewright's `{result.name}` check: {public.text(result.summary)}",
    ]
    if result.evidence and not own_text:  # a log line can quote a request
        lines += ["", *(f"    {public.text(line)}" for line in result.evidence.splitlines())]
    request = trial.request if failure.check and failure.check.sends and not own_text else None
    return "\n".join([*lines, "", *(f"    {line}" for line in (*commands, *public.curl(request, bad)))]) + "\n"


class _Public:
    """Rewrites the words of two launches for strangers."""

    def __init__(self, *launches: Launch) -> None:
        self._secrets = Redactor(secret for launch in launches for secret in launch.redactor.secrets)
        self._private = {host for launch in launches if (host := launch.lane.twin.host)}
        named = [PurePath(word).parent for launch in launches for word in (launch.model.argument, *launch.flags)]
        folders = [Path.home(), paths.home(), paths.cache(), *(launch.lane.folder for launch in launches), *named]
        # Known folders go first, since a pattern cannot tell where one with spaces ends.
        known = {f"{folder}/" for folder in folders if folder.is_absolute() and folder.name}
        self._folders = sorted(known, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Return prose without secrets, folders, or any value that `word` has left out."""
        return " ".join(Redactor(self._private).text(self._without_folders(text)).split())

    def word(self, word: str) -> str:
        """Return one word of a command, without its value unless that is plain."""
        name, value = named.groups() if (named := re.fullmatch(r"([\w.-]+=)(.*)", word, re.DOTALL)) else ("", word)
        shown = self._without_folders(value)
        if value.startswith("/") and value != str(Path.home()) and not _HOME.fullmatch(value):
            shown = PurePath(shown).name.replace(" ", "_")
        if _is_plain(parsed_json(shown)):
            return name + shown
        self._private.add(self._without_folders(value))
        return name + _LEFT_OUT

    def _without_folders(self, text: str) -> str:
        text = _HOME.sub("~", self._secrets.text(text))
        for folder in self._folders:
            text = text.replace(folder, "/folder/")
        return _PATH.sub("", text).replace(str(Path.home()), "~") if Path.home().name else _PATH.sub("", text)

    def model(self, launch: Launch) -> str:
        name, file = self.word(launch.lane.model), self.word(launch.model.argument)
        notes = [file] * (file != name) + [digest[:19] for digest in [launch.model.digest] if digest]
        return name + f" ({', '.join(notes)})" * bool(notes)

    def command(self, word: str, launch: Launch, side: Side) -> Iterator[str]:
        """Yield the engine's own command line, without the ssh, launcher or options of Docker around it."""
        engine, container = launch.engine, launch.lane.build.container
        version = f", which reports {side.shown['build']}" if "build" in side.shown else ""
        yield self.text(f"# {word}: {side.build.label}{version}")
        parameters = engine.parameters(launch.knobs)
        yield from (f"# PARAMETER {self.word(f'{name}={_as_word(value)}')}" for name, value in parameters.items())
        program = [container.image, *container.command] if container else launch.build.command or [engine.name]
        flags = without(launch.flags, lambda option: option.flag in engine.name_flags)
        words = [*program, *engine.model_words(launch.model.argument, launch.build), *flags]
        env = masked_env({**launch.lane.env, **engine.variables(launch.knobs)})
        variables = (self.word(f"{name}={value}").partition("=") for name, value in env.items())
        settings = [f"{name}={shlex.quote(value)}" for name, _, value in variables]
        start = ["docker run", *(f"-e {each}" for each in settings)] if container else settings
        yield " ".join([*start, shlex.join(map(self.word, words))])

    def curl(self, request: Request | None, launch: Launch) -> Iterator[str]:
        if request is None:
            return
        path, body = request
        text = json.dumps({**body, "model": self.word(launch.model.argument)} if "model" in body else body)
        if len(text) <= _LONGEST_REQUEST:
            url = f"localhost:{launch.engine.serving_traits.usual_port}{path}"
            yield "# one of the check's requests"
            yield f"curl {url} --json {shlex.quote(text)}"


def _as_word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return not isinstance(value, str) or bool(_PLAIN.fullmatch(value))
