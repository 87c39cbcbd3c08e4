"""Settle an engine's flags: from its variables, its --config file and its command line, each flag once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from os.path import lexists, normpath
from pathlib import Path

from lanewright.config.knobs import ADDRESS_FLAGS, Flags
from lanewright.config.variables import OPEN, expand_set, expanded_text, literal, not_set
from lanewright.engines.base import Engine
from lanewright.engines.flags import Option, mentions, options, stem, without
from lanewright.errors import LanewrightError
from lanewright.importers import config_file
from lanewright.importers.command import EngineStart

_TYPESET = tuple("\u2013\u2014\u2018\u201c")
_UNREAD = "cannot be read here|was not imported|not in this file|in the cluster"
_SWITCH = re.compile(r"--(no|enable|disable|trust|enforce|async)-.*")
_A_MODEL = re.compile(r"[\w.~-]*/[\w./-]+")
_A_FILE = re.compile(r"\.\.?/.*|[\w][^:=,]*\.(gguf|jinja2?|j2|json|txt|gbnf)")
_RELATIVE = re.compile(r"[\w.][\w./-]*")
# Flags and variables whose value is always on disk. A model's, a tokenizer's or an adapter's may be a hub id.
_A_PLACE = re.compile(
    r"--(?!.*(model|tokenizer|lora|root|config))(.*[-_])?(dir|path|file)"
    r"|(HF|XDG)_\w*(HOME|CACHE)|LLAMA_CACHE|OLLAMA_MODELS|\w+_CACHE_(DIR|ROOT)"
)
_IN_A_REPOSITORY = ("-hf", "-hfr", "--hf-repo", "-hff", "--hf-file", "-a", "--alias", "--served-model-name")


def overridden(engine: Engine, *layers: Sequence[str]) -> list[str]:
    """Join lists of flags, of which a later one outranks those before it."""

    def setting(option: Option) -> str:
        return "model" if option.flag in engine.model_flags else stem(engine.usual(option.flag))

    words: list[str] = []
    for layer in layers:
        given = {setting(option) for option in options(layer)}
        words = [*without(words, lambda option: setting(option) in given), *layer]  # noqa: B023
    return words


def settled_flags(start: EngineStart, env: dict[str, str], folder: Path, notes: list[str]) -> Flags:
    """Return the flags without the address. Variables that act as flags leave `env`, and keys join it."""
    engine = start.engine
    if curled := next((word for word in start.words if word.startswith(_TYPESET)), None):
        what = f"a word starts with {curled[0]}, which a word processor or a web page puts for - or a quote"
        raise LanewrightError(what, remedy="type it again")
    from_env = [word for name, flag in engine.flag_variables.items() if name in env for word in (flag, env.pop(name))]
    # A backslash in a folded YAML line leaves a space before the next flag.
    written = Flags([word.lstrip() if word.lstrip().startswith("--") else word for word in start.words], engine)
    written.drop_address()
    from_file = _config(start, written, folder, notes)
    flags = Flags(overridden(engine, from_env, from_file, written.rest()), engine)
    flags.take(*ADDRESS_FLAGS)
    # A lane can take a secret from the environment only in env.
    for flag, variable in (("--api-key", engine.api_key_variable), ("--hf-token", "HF_TOKEN")):
        if variable and len(flags.given.get(flag, ())) == 1:
            [env[variable]] = flags.take(flag)
    if written.leading and mentions(from_file, *engine.model_flags) and not mentions(start.words, *engine.model_flags):
        flags.take(*engine.model_flags)
    return Flags(_last_of_each(_expanded([*written.leading, *flags.rest()], notes), engine, notes), engine)


def _config(start: EngineStart, flags: Flags, folder: Path, notes: list[str]) -> list[str]:
    if not (given := flags.take("--config")):
        return []
    file = expanded_text(given[0])
    flags.leading += given[1:]
    if (text := start.read(file, folder)) is None:
        what = f"--config names {file}, which cannot be read here"
        raise LanewrightError(what, remedy="import where that file is, or import the file itself")
    notes.append(f"{file} was read too, and twins get its settings as flags")
    return config_file.words_of(text, file, start.engine)


def _expanded(words: list[str], notes: list[str]) -> list[str]:
    if unset := dict.fromkeys(match[1] for word in words for match in OPEN.finditer(expand_set(word))):
        error = not_set(list(unset))
        error.remedy = "; ".join([str(error.remedy), *(note for note in notes if re.search(_UNREAD, note))])
        raise error
    plain: list[str] = []
    for word in words:
        try:
            plain.append(expanded_text(word))
        except LanewrightError as error:
            error.what = error.what.replace(
                "a value", f"the value of {plain[-1]}" if plain and plain[-1][:1] == "-" else "a value", 1
            )
            raise
    return plain


def _last_of_each(words: list[str], engine: Engine, notes: list[str]) -> list[str]:
    """Drop empty words, and each flag of a knob that a later one outranks."""
    found = options(words := [word for word in words if word])
    single = {flag for name, knob in engine.knobs.items() for flag in knob.spellings if "lora" not in flag}
    last = {engine.usual(option.flag): option for option in found if option.flag in single}

    def is_outranked(option: Option) -> bool:
        later = last.get(engine.usual(option.flag), option)
        if later.values != option.values:
            notes.append(f"{' '.join(option.words)} was left out, since {' '.join(later.words)} follows it")
        return later.position != option.position

    return without(words, is_outranked)


def model_among(flags: Flags, engine: Engine) -> Flags:
    """Return the flags with the model first, if it stood after one of them."""
    words = flags.rest()
    if flags.leading or mentions(words, *engine.model_flags) or not engine.fetches_models:
        return flags
    takes_one = {flag for knob in engine.knobs.values() if knob.emit is None for flag in knob.spellings}
    for option in options(words):
        is_extra = _SWITCH.fullmatch(option.flag) or (option.flag in takes_one and option.values[1:])
        if is_extra and option.values and _A_MODEL.fullmatch(option.values[-1]):
            at = option.position + len(option.words) - 1
            return Flags([words[at], *words[:at], *words[at + 1 :]], engine)
    return flags


def anchored_path(word: str, cwd: str, is_model: bool) -> str:
    """Return the word as a path under `cwd`, if it is a relative path."""
    is_path = _A_FILE.fullmatch(word) or (is_model and word.count("/") > 1 and ":" not in word)
    is_path = is_path or (is_model and lexists(Path(cwd, word)))
    return normpath(Path(cwd, word)) if is_path and not word.startswith(("~", "hf.co/")) else word


def anchored(flags: Flags, engine: Engine, cwd: str) -> Flags:
    """Make the relative paths among the flags start at the engine's own folder."""
    words = [anchored_path(word, cwd, True) for word in flags.leading]
    for option in options(flags.rest()):
        is_model, is_place = option.flag in ("-m", "--model", "--model-path"), _A_PLACE.fullmatch(option.flag)
        values = [
            normpath(Path(cwd, value))
            if is_place and _RELATIVE.fullmatch(value)
            else anchored_path(value, cwd, is_model)
            for value in option.values
        ]
        is_changed = option.flag not in _IN_A_REPOSITORY and values != list(option.values)
        words += [option.words[0].partition("=")[0], *values] if is_changed else option.words
    return Flags(words, engine)


def anchored_env(env: dict[str, str], cwd: str) -> dict[str, str]:
    """Do the same for the variables that name a folder or a file."""
    return env | {
        name: normpath(Path(literal(cwd), value))
        for name, value in env.items()
        if _RELATIVE.fullmatch(value) and (_A_PLACE.fullmatch(name) or value.startswith(("./", "../")))
    }
