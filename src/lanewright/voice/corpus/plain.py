"""Bytes into text with one kind of line end."""

from __future__ import annotations

import re
import unicodedata

from lanewright.engines.logfile import encoding_of
from lanewright.errors import LanewrightError

MAX_MARKS = 1000  # normalising sorts a run of accents in quadratic time
NOT_A_BOOK = "this is not plain text, HTML or an EPUB"
# Files that are called Latin-1 often use Windows's quotes and dashes, which take the place of control codes.
_WINDOWS = {byte: bytes([byte]).decode("cp1252", errors="ignore") for byte in range(0x80, 0x100)}
_STRAY = {0xDC00 + byte: letter for byte, letter in _WINDOWS.items()}
_LINE_END = re.compile("\r\r?\n|[\r\x0b\x0c\x85\u2028]")
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u00ad\u200b\ufeff]")
_MARKS = re.compile(r"[^\w\x00-\u02ff]{100,}")


def decode(raw: bytes) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    encoding = encoding_of(raw[:4096])
    if encoding is None:
        raise LanewrightError(NOT_A_BOOK, remedy="export it as one")
    if encoding.startswith("utf-16"):
        try:
            return tidy(raw.decode(encoding)), "utf-16"
        except UnicodeDecodeError as error:
            raise LanewrightError("this UTF-16 text is damaged or cut short", remedy="save it as UTF-8") from error
    text = raw.decode(encoding, errors="surrogateescape")
    sound = text.encode(errors="ignore").decode()
    stray, wide = len(text) - len(sound), len(sound) - len(sound.encode("ascii", errors="ignore"))
    if stray <= wide:  # UTF-8, perhaps with a few bytes pasted in from elsewhere
        return tidy(text.translate(_STRAY) if stray else text), "utf-8"
    if stray > len(text) / 4 and stray > 20:
        raise LanewrightError("this is not UTF-8, UTF-16 or Latin-1 text", remedy="save it as UTF-8")
    return tidy(raw.removeprefix(b"\xef\xbb\xbf").decode("latin-1").translate(_WINDOWS)), "latin-1"


def tidy(text: str) -> str:
    text = _LINE_END.sub("\n", text).replace("\u2029", "\n\n")
    text = _UNSEEN.sub("", text)
    if any(len(run[0]) > MAX_MARKS for run in _MARKS.finditer(text)):
        raise LanewrightError(f"more than {MAX_MARKS:,} accents or symbols stand in a row", remedy="remove them")
    text = unicodedata.normalize("NFC", text)
    return "\n".join(line.rstrip() for line in text.split("\n"))
