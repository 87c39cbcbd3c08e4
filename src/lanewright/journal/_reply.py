"""Reading a dream's reply, in whatever form a small model gave it."""

from __future__ import annotations

import json
import re

from ._text import LINE_BREAK, is_unicode, one_line
from ._words import words

MAX_REPLY_BYTES = 1 << 16

_HEADINGS = {
    "identity": "passage",
    "identity passage": "passage",
    "passage": "passage",
    "who i am": "passage",
    "ledger": "lines",
    "ledger lines": "lines",
    "events": "lines",
}
_STRING = re.compile(r'"(?:[^"\\]|\\.?)*(?:"|$)', re.DOTALL)
_HALF_PAIR = re.compile("[\ud800-\udfff]")
_BULLET = re.compile("[-*+\u2022] |[0-9]{1,3}[.)] ")
_EPOCH = re.compile(
    r"[(\[]?(?:Epochs?|epochs?|EPOCHS?) ([0-9]{1,9})(?:(?: ?[-\u2013] ?| to | and )[0-9]{1,9})?(?:[)\]]:?|[:.,]| -) ?"
)
_PART = re.compile(r"^(?:#+ )?(?:Part|PART) (?:[12]|[Oo]ne|[Tt]wo|II?)(?:[:.)]| -) ?")
_INLINE = re.compile('([.!?"\u3002]) (Ledger:|Identity:)| (LEDGER:|IDENTITY:|- Epochs? [0-9])')
_FINISHED = tuple(".!?\"')\u201d\u3002\uff01\uff1f")
_COLON = re.compile("[:\uff1a]")


def is_readable(reply: str) -> bool:
    return is_unicode(reply) and len(reply.encode()) <= MAX_REPLY_BYTES


def read_reply(reply: str) -> tuple[str, str, list[tuple[int, str]]]:
    """The passage under a heading, any prose under none, and the ledger lines with the epoch that each names, or 0."""
    if not is_readable(reply):
        return "", "", []
    reply = reply.rpartition("</think>")[2].partition("<think>")[0]
    rows = [one_line(row.replace("**", "")) for row in LINE_BREAK.split(reply)]
    rows = [row for row in rows if row and not row.startswith("```")]
    if rows and rows[0].startswith("{"):
        rows = _strings(" ".join(rows))
    section = ""
    loose: list[str] = []
    passage: list[str] = []
    lines: list[tuple[int, str]] = []
    for row in (piece for whole in rows for piece in _pieces(whole)):
        bullet = _BULLET.match(row)
        row = row[bullet.end() if bullet else 0 :]
        title, *rest = _COLON.split(row, maxsplit=1)
        if heading := _HEADINGS.get(" ".join(words(title))):
            section, row = heading, one_line("".join(rest))
            bullet = _BULLET.match(row)
            row = row[bullet.end() if bullet else 0 :]
        if not row or row.startswith("#"):
            continue
        if numbered := _EPOCH.match(row):
            lines.append((int(numbered[1]), row[numbered.end() :]))
        elif section == "lines" or (bullet and (passage or not section)):
            lines.append((0, row))
        elif section == "passage":
            passage.append(row)
        elif not row.endswith(":"):  # "Here is my answer:"
            loose.append(row)
    if len(lines) > 1 and [text.endswith(_FINISHED) for _, text in lines] == [True] * (len(lines) - 1) + [False]:
        lines.pop()  # the reply ran out of tokens
    return " ".join(passage), " ".join(loose), lines


def _pieces(row: str) -> list[str]:
    """A row of its own for each heading or ledger line that was run into this one."""
    row = _PART.sub("", row)
    start = bullet.end() if (bullet := _BULLET.match(row)) else 0
    return (row[:start] + _INLINE.sub(r"\1\n\2\3", row[start:])).split("\n")


def _strings(text: str) -> list[str]:
    """Each string of a JSON reply as a row, so that its keys read as headings. This survives a reply cut short."""
    rows: list[str] = []
    for literal in _STRING.findall(text):
        try:
            rows += map(one_line, LINE_BREAK.split(_HALF_PAIR.sub("\ufffd", json.loads(literal))))
        except ValueError:
            continue
    return rows
