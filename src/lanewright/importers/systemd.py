"""The engine of a systemd unit or a Quadlet file, with any drop-ins that `systemctl cat` prints after it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lanewright.config.variables import DOLLAR, OPEN, Variables, computed, expand_set, literal
from lanewright.errors import LanewrightError
from lanewright.importers import shell
from lanewright.importers.command import EngineStart, Found, Source, starts_in, unread_in
from lanewright.importers.container import readable_text
from lanewright.importers.recognise import engine_by_variables
from lanewright.importers.shell.words import LIST_OF_FLAGS

Settings = dict[str, list[tuple[int, str]]]

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|\\.|[^\s"'])++|(["'])""")
_QUOTED = re.compile(r""""((?:\\.|[^"\\])*+)"|'((?:\\.|[^'\\])*+)'|(\\.)""")
_ESCAPES = {"n": "\n", "t": "\t", "s": " ", "\\": "\\", '"': '"', "'": "'", ";": ";"}
# What changes how fast an engine runs, or how much it may take.
_LIMIT = re.compile(r"(Startup)?(CPU|Memory(?!Deny)|IO|NUMA|Allowed|Limit|Tasks|Device)\w*|Nice|Slice")
# How production is started, logged, kept alive and fenced in, which a twin has no need of.
_NOT_FOR_TWINS = re.compile(
    r"Type|Restart\w*|\w*Timeout\w*|Standard\w+|Syslog\w+|Log\w+|Kill\w+|Send\w+|Exec(Stop\w*|Reload|StartPost)|User|Group"
    r"|PIDFile|RemainAfterExit|Success\w+|StartLimit\w+|Watchdog\w+|Notify\w+|OOM\w+|(Protect|Private|Restrict)\w+|UMask"
    r"|NoNewPrivileges|Read(Write|Only)Paths|SystemCall\w+|\w*Capabilit\w+|LockPersonality|MemoryDenyWriteExecute"
    r"|\w+Directory(Mode)?|(Unset)?Environment(File)?|ExecStart|ContainerName|PublishPort|Health\w+|AutoUpdate|Label"
    r"|Pull|HostName"
)
_QUADLET = {"Volume": "--volume", "AddDevice": "--device", "Network": "--network", "ShmSize": "--shm-size"}
_QUADLET |= {"Entrypoint": "--entrypoint", "GroupAdd": "--group-add", "AddCapability": "--cap-add", "Mount": "--mount"}
_QUADLET |= {"Ulimit": "--ulimit", "WorkingDir": "--workdir", "Tmpfs": "--tmpfs", "UserNS": "--userns"}


def starts(source: Source) -> Found:
    drop_ins = sorted(Path(f"{source.file}.d").glob("*.conf")) if source.file else []
    given = settings("\n".join([source.text, *(readable_text(file) or "" for file in drop_ins)]))
    variables, notes = Variables(), [f"{file.name} was read too" for file in drop_ins]
    for line, value in given["Environment"]:
        pairs = (literal(word).partition("=") for word in words_of(value, f"{source.name}:{line}"))
        variables.known |= {key: _specified(text, source) for key, has, text in pairs if has and key.isidentifier()}
    files = [source.folder / _specified(value.removeprefix("-"), source) for _, value in given["EnvironmentFile"]]
    for file in dict.fromkeys(files):
        if not variables.read_file(file, literal=True):
            notes.append(f"the unit reads {file}, which cannot be read here: check env")
    unset = {name for _, value in given["UnsetEnvironment"] for name in value.split()}
    env = {name: value for name, value in variables.known.items() if name not in unset}
    cwd = next(
        (_specified(value.lstrip("-").replace("~", "%h"), source) for _, value in given["WorkingDirectory"][-1:]), None
    )
    lines = given["ExecStart"] or given["Image"]
    if len(lines) > shell.MAX_COMMANDS:
        raise LanewrightError(f"this has more than {shell.MAX_COMMANDS:,} commands", where=source.name)
    found: list[EngineStart | LanewrightError] = []
    for line, value in lines:
        where = f"{source.name}:{line}"
        written = words_of(value.lstrip("-+!:"), where) if given["ExecStart"] else _podman_run(given, env, where)
        words = filled_words(written, variables, source, notes)
        started, script = starts_in(words, where, source.folder, env, cwd)
        variables.spend(script.budget.spent)
        found += started.values()
        if not started:
            source.unread.extend(unread_in(script))
    if not lines and (engine := engine_by_variables(env)):  # a drop-in by itself
        found.append(EngineStart(engine, [], [], env, source.name))
    for start in (each for each in found if isinstance(each, EngineStart)):
        start.notes += [*notes, *_not_carried(given)]
        start.env_files += files
    return {str(number): start for number, start in enumerate(found, 1)}


def _not_carried(given: Settings) -> Iterator[str]:
    used = (*_QUADLET, "Image", "Exec", "PodmanArgs") if given["Image"] else ()
    left = {
        key: values for key, values in given.items() if values and not (key in used or _NOT_FOR_TWINS.fullmatch(key))
    }
    if limits := [f"{key}={values[-1][1]}" for key, values in left.items() if _LIMIT.fullmatch(key)]:
        properties = " ".join(f"-p '{limit}'" if " " in limit else f"-p {limit}" for limit in limits)
        yield f"twins do not get the unit's {', '.join(limits)}; to give them the same, run the canary under:"
        yield f"sudo systemd-run --pty --same-dir --uid=$USER {properties}"
    if others := [key for key in left if not _LIMIT.fullmatch(key)]:
        yield f"the unit's {', '.join(others)} {'were' if others[1:] else 'was'} not carried over"


def _podman_run(given: Settings, env: dict[str, str], where: str) -> list[str]:
    def words(key: str) -> list[str]:
        return [word for _, value in given[key] for word in words_of(value, where)]

    options = [word for key, flag in _QUADLET.items() for _, value in given[key] for word in (flag, value)]
    options += [f"--env={name}" for name in env]
    return ["podman", "run", *options, *words("PodmanArgs"), given["Image"][-1][1], *words("Exec")]


def words_of(value: str, where: str) -> list[str]:
    """Split a line as systemd does, which keeps a backslash that it has no meaning for."""

    def plain(match: re.Match[str]) -> str:
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), match[match.lastindex or 0])

    words = []
    for word in _WORD.finditer(value):
        if word[1]:
            raise LanewrightError("a quote is left open", where=where, remedy="close it")
        words.append(_QUOTED.sub(plain, word[0]))
    return words


def filled_words(words: list[str], variables: Variables, source: Source, notes: list[str]) -> list[str]:
    return [each for word in words for each in _filled(_specified(word, source), variables, notes)]


def _filled(word: str, variables: Variables, notes: list[str]) -> list[str]:
    """Fill in ${NAME}, and split a $NAME that stands alone. Any other dollar sign is for a shell."""
    if alone := re.fullmatch(r"\$(?:(\w+)|\{(\w+)\})", word):
        value = variables.filled(word)
        if OPEN.fullmatch(expand_set(value)) and LIST_OF_FLAGS.search(word):
            notes.append(f"{word} is not set here, so it adds no flags")
            return []
        return words_of(expand_set(value), "") if alone[1] else [value]
    pieces = re.split(r"(\$\{\w+\}|\$\([^\s()]+\))", word.replace("$$", DOLLAR))
    return ["".join(variables.filled(piece) if at % 2 else literal(piece) for at, piece in enumerate(pieces))]


def _specified(text: str, source: Source) -> str:
    """Fill in %h and its like."""
    home, unit = str(Path.home()), Path(source.name)
    known = {"%": "%", "h": home, "E": f"{home}/.config", "C": f"{home}/.cache", "n": unit.name, "N": unit.stem}
    known |= dict.fromkeys("iI", instance) if (instance := unit.stem.partition("@")[2]) else {}
    return re.sub(r"%([%a-zA-Z])", lambda match: known.get(match[1]) or computed(match[0]), text)


def settings(text: str) -> Settings:
    """Collect the service's settings. Their order means nothing, except that an empty value clears those before it."""
    found: Settings = defaultdict(list)
    section = "[Service]"
    for number, line in _joined(text):
        key, given, value = (part.strip() for part in line.partition("="))
        if line.startswith("["):
            section = line
        elif given and key.isidentifier() and section.title() in ("[Service]", "[Container]"):
            found[key] = found[key] if value else []
            found[key] += [(number, value)] * bool(value)
    return found


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Yield a unit's lines, with continued ones joined. Unlike a shell, systemd skips a comment inside one."""
    first, parts = 0, list[str]()
    for number, line in enumerate(map(str.strip, [*text.splitlines(), ""]), 1):
        if not line.startswith(("#", ";")):
            first = first if parts else number
            parts.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                yield first, " ".join(parts)
                parts = []
