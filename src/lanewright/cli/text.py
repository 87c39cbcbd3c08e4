"""Prepare a line for a terminal: remove control codes, colour its status words, and fold it to the width.

rich only measures the text. Its own wrapping would cut long paths, and cannot continue under a column.
"""

from __future__ import annotations

import re

import typer
from rich.cells import cell_len

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = {
    "blue": "MEASURED|measured",
    "green": "PASS|pass|proven|resolved|better|(?:yes|same)(?=  )",
    "red": "FAIL|ERROR|fail|overridden|inert|error:?|(?:no|slower)(?=  )",
    "yellow": "INCONCLUSIVE|INTERRUPTED|OVERRIDDEN|inconclusive|unknown|worse|warning:?|(?:different|undecided)(?=  )",
}
_STATUS = re.compile(r"(?:^|(?<=  ))(?:" + "|".join(f"(?P<{c}>{words})" for c, words in _COLOURS.items()) + ")(?= )")
_WORD = re.compile(r" *(?:`[^`]{1,200}`|[^ ])+")  # a quoted command stays whole, so that it can be copied
_COMMAND = re.compile(r"\s*(\$ |\S*lanewright )")
_COLUMN = re.compile(r"  +(?=\S)")
_NARROWEST_COLUMN = 36


def printable(text: str) -> str:
    """Remove control codes, so that a log or a reply cannot send escape sequences to the terminal."""
    return _CONTROL.sub("", text)


def coloured(line: str) -> str:
    """Colour each verdict or status that starts a column."""
    return _STATUS.sub(lambda word: typer.style(word[0], fg=word.lastgroup, bold=True), line)


def folded(line: str, width: int) -> list[str]:
    """Break at spaces, and go on under the last column that leaves room. Paths and commands are never cut."""
    if cell_len(line) <= width or _COMMAND.match(line):
        return [line]
    columns = [gap.end() for gap in _COLUMN.finditer(line, 0, width)]
    fitting = [start for start in columns if width - start >= _NARROWEST_COLUMN]
    indent = " " * (fitting[-1] if fitting and fitting[-1] > 2 else 4)
    first, *words = _WORD.findall(line) or [""]
    rows = [indent + first.lstrip() if line.startswith(indent) else first]
    for word in words:
        if cell_len(rows[-1] + word) <= width:
            rows[-1] += word
        else:
            rows.append(indent + word.lstrip())
    return rows
