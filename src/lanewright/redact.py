"""Recognise secrets, and keep them out of logs, the store and the screen."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

MASK = "***"
# Replacing anything shorter wherever it occurs would shred ordinary log lines.
_SHORTEST = 4
_DISTINCTIVE = 12  # long enough not to occur by chance

_OWN_WORDS = ("verdict", "status")  # fields that only ever hold Lanewright's vocabulary

GATEWAY_KEY_VARIABLE, WEBHOOK_VARIABLE = "LANEWRIGHT_API_KEY", "LANEWRIGHT_WEBHOOK"

# A name is read as words, so that TIKTOKEN and MONKEY are not taken for TOKEN and KEY.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_NAME = 200
_PASSWORD_WORD = re.compile(
    r"\w*(passw|passphrase|passcode|pwd)\w*(?<!file)|(db|admin|root|user|require|ssh|smtp|store|key)?(pass|pw)"
)
_CREDENTIAL_WORD = re.compile(
    r"(?!tiktoken|(mon|don|hot|tur|pub)key)\w*(key|token)|\w*(secret|credential|apikey)\w*(?<!file)|keys"
    r"|(cli|master|basic)?auth|authorization|bearer|cookie|creds|dsn|hft|jwt|pat|psk|sig|signature|webhook"
)
# Secret, although the words alone would say otherwise.
_ALWAYS_SECRET = re.compile(
    r"\b(key id|secret (id|key base)|webhook ur[il]|docker auth config|(access|api|auth|bearer|hf) tokens)$"
)
# After a secret's word, these say where the secret is or describe it: KEY_FILE, PASSWORD_LENGTH.
_ABOUT_A_SECRET = re.compile(
    r"file(name)?s?|paths?|dir(ectory)?|folder|env|var|command|cmd|names?|arn|stdin|policy|len(gth)?|enabled?|required"
)
# KEY, TOKEN and AUTH have other meanings too, so more words can follow them: TOKEN_BUDGET, AUTH_TYPE.
_ABOUT_A_CREDENTIAL = re.compile(
    r"base|sock(et)?|store|ur[il]|endpoint|host|port|ids?|user(name)?|issuer|audience|domain|scopes?|d?type|mode|method"
    r"|scheme|format|provider|backend|alg(o|orithm)?|version|config|prefix|field|column|cache|disabled?|secure|heads"
    r"|threshold|budgets?|count|limit|sizes?|bits|dim|ttl|timeout|expir\w+|lifetime|interval|seconds|ms|usage"
)
# A model's tokens, keys that open nothing, and CORS switches.
_NOT_A_CREDENTIAL = re.compile(
    r"\b(bos|eos|eot|eog|unk|pad|sep|cls|mask|stop|start|end|special|image|audio|video|first|last|per|max|max new|min)"
    r" token\b|\b(public|pub|cache|sort|partition|routing|foreign) keys?\b"
    r"|\b(allow|cors) credentials\b"
)
_SWITCH_VALUE = re.compile(r"(?i)(bool:)?(true|false|none)")
_SWITCH_NAME = re.compile(r"\b(disable|enable|use|no|skip|allow|require|add)\b")
# Base64 may start with a slash too, so a path must also have an extension, or no capitals.
_PATH = re.compile(r"(~|\.{1,2})?/([\w@ ./-]*\.[a-z]\w{0,7}|[a-z\d._-]+/[a-z\d./_-]*)")
# What these name is long and looks random, and is no secret.
_IDENTIFIER_NAME = re.compile(
    r"\b(revision|rev|commit|sha|digest|checksum|model|model name|alias|tag|version|architectures)$"
)
_ISSUERS = ("hf_", "sk-", "gh[pousr]_", "glpat-", "xox[abp]-", "AKIA", "eyJ")
_ISSUED = f"(?:{'|'.join(_ISSUERS)})"
_ISSUED_VALUE = re.compile(rf"(?:{_ISSUED}|Bearer )[\w.=+/-]{{6,}}")
# One pattern for each, since a search for a literal start is five times as fast.
_ISSUED_KEYS = [re.compile(rf"{start}(?=[\w.-]{{0,100}}[A-Z\d])[\w.-]{{20,}}".encode()) for start in _ISSUERS]
_WITHIN_A_WORD = re.compile(rb"(?<=[\w+/-])(?<!\\[nrt])")  # in JSON, where a word may follow an escape such as \n
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[^\W_]{12})(?!GPU-|MIG-)[\w+=-]{24,}")
_CLASS_NAME = re.compile(
    r"[A-Z]\w{0,60}?(For[A-Z][a-z]{3}|Model|Connector|Scheduler|Worker|Executor|Processor|Parser|Loader|Backend|Manager"
    r"|Tokenizer|Extension|Middleware)\w{0,40}"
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


def _words(name: str) -> str:
    """Return DB_PWD, --db-pwd and dbPwd as `db pwd`."""
    return " ".join(_WORD.findall(name[-_LONGEST_NAME:])).lower()


@lru_cache(maxsize=1024)
def _secret_word(name: str) -> str | None:
    """Return the word by which this variable or flag is named like a secret, if it has one."""
    spelt = _words(name)
    if match := _ALWAYS_SECRET.search(spelt):
        return match[0]
    described = False
    for word in reversed(_NOT_A_CREDENTIAL.sub("", spelt).split()):
        if _ABOUT_A_SECRET.fullmatch(word):
            return None
        described = described or bool(_ABOUT_A_CREDENTIAL.fullmatch(word))
        if _PASSWORD_WORD.fullmatch(word) or word == "secret":
            return None if described and word == "pass" else word  # a compiler has passes
        if _CREDENTIAL_WORD.fullmatch(word) and not described:
            return word
    return None


def _is_secret_by_name(name: str, value: str) -> bool:
    word = _secret_word(name)
    if word is None or _SWITCH_VALUE.fullmatch(value):
        return False
    if value in ("0", "1") and _SWITCH_NAME.search(_words(name)):
        return False
    if name in ("PWD", "OLDPWD"):  # the shell's folders; a connection string's PWD= is a password
        return not value.startswith(("/", "$"))
    if _PASSWORD_WORD.fullmatch(word):  # a password may look like anything
        return not value.startswith("/run/secrets/")
    return not _PATH.fullmatch(value)


def _is_secret(name: str, value: str) -> bool:
    if _is_secret_by_name(name, value) or _ISSUED_VALUE.fullmatch(value):
        return True
    looks_random = _RANDOM_VALUE.fullmatch(value) and not _CLASS_NAME.fullmatch(value)
    return bool(looks_random) and not _IDENTIFIER_NAME.search(_words(name))


def inherited_env() -> dict[str, str]:
    """Return this process's environment for a child that has no business with the gateway."""
    return {name: value for name, value in os.environ.items() if name not in (GATEWAY_KEY_VARIABLE, WEBHOOK_VARIABLE)}


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    end = nested = 0
    for name in _ASSIGNMENT.finditer(text):
        start = name.end()
        if _secret_word(name[1]):
            nested = nested + 1 if start < end else 0
            if nested < _MOST_NESTED and (value := _VALUE.match(text, start)):
                end = value.end()
                yield name[1], value[0]
        elif (value := _VALUE.match(text, start, start + _LONGEST_UNNAMED)) and len(value[0]) < _LONGEST_UNNAMED:
            yield name[1], value[0]


def secrets_in(env: Mapping[str, str], words: Sequence[str]) -> set[str]:
    """Return the secrets in an environment, in the words of a command, and in what this process inherited."""
    inherited = {
        value for name, value in os.environ.items() if len(value) >= _DISTINCTIVE and _is_secret_by_name(name, value)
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
            flag = "" if "=" in word or not _secret_word(word) else word
        elif flag:
            named.append((flag, word))
            flag = flag if flag.replace("_", "-") == "--api-key" else ""  # vLLM takes several keys
        if " " in word:  # a command for a shell
            named += [("secret", secret) for secret in _written_in({}, [part.strip("'\"") for part in word.split(" ")])]
    found = {value for name, value in named if _is_secret(name, value)}
    found |= {"".join(groups) for text in (*env.values(), " ".join(words)) for groups in _EMBEDDED.findall(text)}
    return {value for value in found if len(value) >= _SHORTEST and value.lower() not in ("true", "false", "none")}


def without_keys(text: bytes, keys: Iterable[str]) -> bytes:
    """Mask these keys in a request. A short one is left, as it may also be an ordinary word."""
    for key in keys:
        if len(key) >= _DISTINCTIVE:
            text = text.replace(key.encode(errors="replace"), MASK.encode())
    return text


def without_issued_keys(text: bytes) -> bytes:
    """Mask whatever in a request is plainly a key from a known issuer."""

    def masked(key: re.Match[bytes]) -> bytes:
        is_base64 = key.string[key.end() : key.end() + 1] in (b"+", b"/")
        return key[0] if is_base64 or _WITHIN_A_WORD.match(key.string, key.start()) else MASK.encode()

    for pattern in _ISSUED_KEYS:
        text = pattern.sub(masked, text)
    return text


def masked_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if _is_secret(name, value) else value for name, value in env.items()}


def same_but_for_masks(one: Any, other: Any) -> bool:
    """Return whether two settings are equal, or one is the other with parts masked.

    What counts as a secret changes between releases, so a stored setting may be masked where a fresh one is not.
    """
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_but_for_masks, one, other))
    if not (isinstance(one, str) and isinstance(other, str)):
        return bool(one == other)
    return any(
        fnmatchcase(plain, "*".join(map(glob.escape, masked.split(MASK))))
        for masked, plain in ((one, other), (other, one))
    )


class Redactor:
    """Masks known secrets in text and in JSON data."""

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
