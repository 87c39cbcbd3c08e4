"""Windows's command lines, and its simpler scripts rewritten for a POSIX shell."""

from __future__ import annotations

import re
from collections.abc import Iterator

LOOKS_LIKE_IT = re.compile(r"(?<![\w.])[A-Za-z]:\\|\w\.exe\b|\w\\\w[\w.-]{0,200}\.gguf")

_WORD = re.compile(r"""(?:"(?:\\"(?!\s|$)|[^"])*+"|\\"|[^\s"])++""")
_POWERSHELL_WORD = re.compile(r"""(?:"(?:`.|[^"`])*+"|'[^']*+'|[^\s"',])++""")
_POWERSHELL = re.compile(r"(?im)^[ \t]*+(\$(env:)?\w++[ \t]*+=|& |param[ \t]*+\()|`[ \t]*+\r?$")
_SET = re.compile(r'(?i)(if (?:not defined \w+|"%\w+%" ?== ?"") )?set (?:"(\w+)=(.*)"|(\w+)=(.*))')
_ASSIGNED = re.compile(r"(?i)(?:\[[\w\[\]]+\] *)?\$(env:)?(\w+) *(\+?=) *(.*?),?")


def words_of(line: str) -> list[str]:
    """Split at spaces outside double quotes. A backslash is only special before a quote."""
    return [re.sub(r'\\(")(?!$)|"', r"\1", word) for word in _WORD.findall(line)]


def is_script(name: str, text: str) -> bool:
    is_posix = name.endswith(".sh") or text.startswith("#!") or " \\\n" in text
    return name.lower().endswith((".bat", ".cmd", ".ps1")) or (not is_posix and bool(LOOKS_LIKE_IT.search(text)))


def as_shell(text: str) -> str:
    """Rewrite the assignments and commands of a batch file or a PowerShell script, each on its own line still."""
    is_powershell, lines, waiting = bool(_POWERSHELL.search(text)), list[str](), list[str]()
    for line in map(str.strip, text.splitlines()):
        line = re.sub(r"(?:^|\s)#.*", "", line) if is_powershell else line
        waiting.append(line.removesuffix("`" if is_powershell else "^"))
        is_list = is_powershell and waiting[0].endswith("@(") and not line.startswith(")")
        if waiting[-1] == line and not is_list:
            rewritten = (_powershell if is_powershell else _batch)(" ".join(waiting))
            lines += [" ".join(rewritten), *[""] * (len(waiting) - 1)]
            waiting = []
    return "\n".join(lines)


def _quoted(word: str, variable: str) -> str:
    pieces = re.split(variable, word)
    plain = (
        f"${{{each.upper()}}}" if at % 2 else re.sub(r'([\\"$`])', r"\\\1", each) for at, each in enumerate(pieces)
    )
    return f'"{"".join(plain)}"'


def _batch(line: str) -> Iterator[str]:
    line = line.removeprefix("@").replace("%~dp0", ".\\")
    if found := _SET.fullmatch(line):
        name, value = (found[2] or found[4]).upper(), _quoted(found[3] or found[5] or "", r"[%!](\w+)[%!]")
        is_for_the_engine = re.match("LLAMA_ARG_|OLLAMA_|GGML_|CUDA_|HIP_|HF_", name)
        yield f"{'export ' * bool(is_for_the_engine)}{name}=" + (f"${{{name}:-{value}}}" if found[1] else value)
    elif inner := re.fullmatch(r'(?i)(?:start .{0,200}?)?cmd /[ck] "?(.*?)"?', line):
        yield from _batch(inner[1]) if "cmd /" not in inner[1].lower() else ()
    elif not re.match(r"(?i)rem\b|:|echo|if |exit|goto|for |[()]|cd |pushd", line):
        line = re.sub(r'(?i)^(start( "[^"]*")?( /\w+)*|call) | [12]?>.*| %\*', "", line)
        for word in words_of(line):
            is_list = re.fullmatch(r"%\w+%", word) and f'"{word}"' not in line
            yield f"${word[1:-1].upper()}" if is_list else _quoted(word, r"[%!](\w+)[%!]")


def _powershell(line: str) -> Iterator[str]:
    def words(text: str) -> Iterator[str]:
        for word in _POWERSHELL_WORD.findall(re.sub(r"(?<=\d),(?=\d)", "\ue003", text.replace("$PSScriptRoot", "."))):
            word = word.replace("\ue003", ",")
            if re.fullmatch(r"[@$]\w+", word):
                yield f'"${{{word[1:].upper()}[@]:-${word[1:].upper()}}}"'
            elif word.startswith("'"):
                yield word
            else:
                yield _quoted(re.sub(r'`(.)|"', r"\1", word), r"\$\{?(?:env:)?(\w+)\}?")

    if found := _ASSIGNED.fullmatch(line):
        name, value = found[2].upper(), found[4]
        if value.startswith("@(") or found[3] == "+=":
            yield f"{name}{found[3]}({' '.join(words(value.removeprefix('@(').removesuffix(')')))})"
        elif joined := re.fullmatch(r"Join-Path (\S+) (\S+)", value):
            yield f"{name}={'/'.join(words(f'{joined[1]} {joined[2]}'))}"
        else:
            plain = list(words(value))
            yield f"{'export ' * bool(found[1])}{name}={plain[0] if len(plain) == 1 else '$(PowerShell)'}"
    elif not re.match(r"(?i)exit|return|break", line):
        yield from words(re.sub(r"^& *| [12*]?>.*| \| .*", "", line))
