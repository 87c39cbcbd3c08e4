"""The engines that launchd and supervisord start."""

from __future__ import annotations

import configparser
import plistlib
import re
import shlex
from xml.parsers.expat import ExpatError

from lanewright.config.variables import literal
from lanewright.errors import LanewrightError
from lanewright.importers.command import Found, Source, starts_in


def launchd(source: Source) -> Found:
    try:
        job = plistlib.loads(source.text.strip().encode())
        env = {name: literal(value) for name, value in job.get("EnvironmentVariables", {}).items()}
        words = [literal(word) for word in job["ProgramArguments"]]
    except (ValueError, LookupError, AttributeError, TypeError, ExpatError) as error:
        raise LanewrightError("this is not a launchd job", where=source.name, remedy="check it with plutil") from error
    return starts_in(words, source.name, source.folder, env, job.get("WorkingDirectory"))[0]


def supervisord(source: Source) -> Found:
    parser, found = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=";"), Found()
    try:
        parser.read_string(re.sub(r"%\(ENV_(\w+)\)s", r"${\1}", source.text))
        for name, job in ((name, job) for name, job in parser.items() if "command" in job):
            pairs = re.findall(r"""(\w++)=(?:"([^"]*)"|'([^']*)'|([^,\s]*))""", job.get("environment", ""))
            env = {key: "".join(values) for key, *values in pairs}
            started, _ = starts_in(shlex.split(job["command"]), source.name, source.folder, env, job.get("directory"))
            found |= dict(zip([name.removeprefix("program:")], started.values(), strict=False))
    except (configparser.Error, ValueError) as error:
        raise LanewrightError(
            "supervisord could not read this", where=source.name, remedy="check its quotes"
        ) from error
    return found
