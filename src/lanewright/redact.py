"""Recognise secrets, and keep them out of logs, the store and the screen."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

MASK = "***"
# Replacing anything shorter wherever it occurs would shred ordinary log lines.
_SHORTEST = 4
_DISTINCTIVE = 12  # long enough not to occur by chance

_OWN_WORDS = ("verdict", "status")  # fields that only ever hold Lanewright's vocabulary

_SECRET_NAME = re.compile(
    r"(^|[_-])(auth|authorization|cookie|dsn|hft|pass|pat|pw|sig|signature|webhook)($|[_-])"
    r"|keys?$|key[_-]id$|token$|token[_-](?!threshold|budget|count|limit|id|file|path)|secret|passw|passphrase|credential",
    re.IGNORECASE,
)
_ISSUED = r"(?:hf_|sk-|gh[pousr]_|glpat-|xox[abp]-|AKIA|eyJ)"
_SECRET_VALUE = re.compile(
    rf"(?:{_ISSUED}|Bearer )[\w.=+/-]{{6,}}"
    r"|(?=.*\d)(?=.*[a-z])(?=.*[^\W_]{12})(?!GPU-|MIG-)[\w+=-]{24,}"  # long and random, unlike a model's name
)
# name=value, or a pair as JSON or Python prints one
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(?:=|["']\s*:\s*\[?|(?<=key|ken)["'], *)["']?""")
_VALUE = re.compile(r"""[^\s"';&]+""")
# Values overlap, as in --env=TOKEN=x, so these keep the cost of a=b=c=… in step with its length.
_LONGEST_UNNAMED, _MOST_NESTED = 512, 8
_EMBEDDED = re.compile(
    r"""(?:://[^/\s:@]*:|https?://(?=[^/\s:@]+@))([^/\s@]+)@"""  # in a URL
    rf"|\b({_ISSUED}(?=[\w.-]{{0,100}}[A-Z\d])[\w.-]{{20,}})"
    r"""|\b(?:Bearer|Basic) +([^\s"',]+)"""
    r"""|(?:^|\s)(?:-u|--user)[ =]["']?[^\s:]+:(?!\d+\b)([^\s"']+)"""  # curl's user:password
)


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.fullmatch(value))


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    end = nested = 0
    for name in _ASSIGNMENT.finditer(text):
        start = name.end()
        if _SECRET_NAME.search(name[1]):
            nested = nested + 1 if start < end else 0
            if nested < _MOST_NESTED and (value := _VALUE.match(text, start)):
                end = value.end()
                yield name[1], value[0]
        elif (value := _VALUE.match(text, start, start + _LONGEST_UNNAMED)) and len(value[0]) < _LONGEST_UNNAMED:
            yield name[1], value[0]


def secrets_in(env: Mapping[str, str], words: Sequence[str]) -> set[str]:
    """Secret values in an environment, in the words of a command, and in what this process inherited."""
    inherited = {
        value
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _DISTINCTIVE and not value.startswith("/")
    }
    found = _written_in(env, words) | inherited
    # A key list or a PEM block may come back one piece at a time.
    return found | {piece for value in found for piece in re.split(r"[,\n]", value) if len(piece) >= _DISTINCTIVE}


def holds_secret(name: str, value: str) -> bool:
    return bool(_written_in({name: value}, []))


def _written_in(env: Mapping[str, str], words: Sequence[str]) -> set[str]:
    named = list(env.items())
    named += [pair for value in env.values() for pair in _assignments(value)]
    flag = ""
    for word in words:
        named += _assignments(word)
        if word.startswith("-"):
            flag = "" if "=" in word or not _SECRET_NAME.search(word) else word
        elif flag:
            named.append((flag, word))
            flag = flag if flag.replace("_", "-") == "--api-key" else ""  # vLLM takes several keys
        if " " in word:  # a command for a shell
            named += [("secret", secret) for secret in _written_in({}, [part.strip("'\"") for part in word.split(" ")])]
    found = {value for name, value in named if _is_secret(name, value)}
    found |= {"".join(groups) for text in (*env.values(), " ".join(words)) for groups in _EMBEDDED.findall(text)}
    return {value for value in found if len(value) >= _SHORTEST and value.lower() not in ("true", "false", "none")}


def masked_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if _is_secret(name, value) else value for name, value in env.items()}


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = sorted(secrets, key=len, reverse=True)
        # A short secret may also be part of an ordinary word, which proofs need to read.
        patterns = [
            re.escape(secret) if len(secret) >= _DISTINCTIVE else rf"(?<!\w){re.escape(secret)}(?!\w)"
            for secret in self.secrets
        ]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def data(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            return {key: item if key in _OWN_WORDS else self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value
