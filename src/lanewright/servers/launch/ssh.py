"""Run an engine on another machine, so that it ends with the connection and no variable is on a command line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from lanewright.errors import LanewrightError

FAILED = 255  # the exit code that ssh keeps for its own errors

_OPTIONS_WITH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"
# A dead connection must end ssh, and so must a port that cannot be forwarded.
_SETTINGS = ("BatchMode=yes", "ExitOnForwardFailure=yes", "ServerAliveInterval=15", "ControlMaster=no")
_REMOTE_PORTS = range(20_000, 25_000)

# Reads one line of variables, then runs the engine in a process group of its own. Standard input closes when the
# connection ends, however that happens. The background job then stops the engine, and kills it if it stays.
_SUPERVISOR = (
    "IFS= read -r variables; exec 3<&0; nl=$(printf '\\nx'); nl=${{nl%x}}; {check}"
    'detach=$(command -v setsid); (eval "$variables"; exec $detach {run}) </dev/null 3<&- & engine=$!; '
    "signal() {{ kill -s $1 -- -$engine || kill -s $1 $engine; }}; trap '' TERM HUP; "
    "(cat <&3; {stop}; n=0; while kill -0 $engine && [ $((n += 1)) -lt 100 ]; do sleep 0.1; {again}done; "
    "signal KILL) >/dev/null 2>&1 & "
    "wait $engine; code=$?; kill -s KILL -- -$engine 2>/dev/null; exit $code"
)
_PORT_CHECK = (
    "if grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; "
    "then echo 'port {port} is in use on this host'; exit 255; fi; "
)


def unreachable(host: str, said: str) -> LanewrightError:
    remedy = f"make `ssh {host} true` work without asking for anything"
    return LanewrightError(f"cannot reach {host} ({said})", remedy=remedy)


def remote_port(port: int) -> int:
    """Return the engine's port on the other host. It differs, since that may be this machine under another user."""
    return _REMOTE_PORTS[port % len(_REMOTE_PORTS)]


def quoted(words: Sequence[str]) -> str:
    """Join words for the remote shell, which alone knows where ~ is."""
    return " ".join(f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word) for word in words)


def _settings() -> list[str]:
    return [word for setting in _SETTINGS for word in ("-o", setting)]


def command(host: str, remote: str, port: int | None = None) -> list[str]:
    forward = ["-L", f"127.0.0.1:{port}:127.0.0.1:{remote_port(port)}"] if port is not None else []
    return ["ssh", "-T", *_settings(), *forward, host, remote]


def supervised(words: Sequence[str], stop: str | None = None, port: int | None = None) -> str:
    """Return the remote command that runs `words`. `stop` is repeated until they end; without it they get SIGTERM."""
    check = _PORT_CHECK.format(port=port) if port else ""
    again = f"{stop}; " if stop else ""
    script = _SUPERVISOR.format(stop=stop or "signal TERM", again=again, check=check, run='"$@"')
    return f"sh -c {shlex.quote(script)} lanewright {quoted(words)}"


def exports(env: Mapping[str, str]) -> str:
    """Return the line that a supervised command takes its variables from."""
    pairs = (f"{name}={shlex.quote(value)}".replace("\n", "'\"$nl\"'") for name, value in env.items())
    return "".join(f"export {pair}; " for pair in pairs) + "\n"


def split_command(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split an ssh command into ssh with its options and destination, and the remote command."""
    position, has_destination = 1, False
    while position < len(words) and (words[position].startswith("-") or not has_destination):
        word = words[position]
        has_destination |= not word.startswith("-")
        takes_value = re.fullmatch(rf"-[^{_OPTIONS_WITH_VALUES}]*[{_OPTIONS_WITH_VALUES}]", word)
        position += 2 if takes_value else 1
    return list(words[:position]), list(words[position:])


def with_supervisor(words: Sequence[str]) -> list[str]:
    """Put a user's own ssh command under supervision. The login shell still reads what they wrote."""
    own, remote = split_command(words)
    # A terminal would echo the variables, and -n would lose them.
    options = [word for word in own[1:] if not re.fullmatch(r"-[tn]+", word)]
    script = _SUPERVISOR.format(stop="signal TERM", again="", check="", run='"${SHELL:-sh}" -c "$1"')
    remote_command = shlex.join(["sh", "-c", script, "lanewright", " ".join(remote)])
    return [own[0], "-T", "-o", "ExitOnForwardFailure=yes", *options, remote_command]
