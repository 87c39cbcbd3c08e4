"""What can happen to a stored life, and what opening it must then do. Both languages are held to these tables."""

import codecs
import zlib

from lanewright.journal import Journal

EPOCHS = 4
_EPOCH = b'"type":"epoch","number":5,"when":"","turns":[["Ego","Dusk."]],"scale":%d,"surfaced":[]}'
_DREAM = (
    b'"type":"dream","dropped":0,"identity":"","similarity":%d,"lines":[],"spilled":0,"extractive":[],'
    b'"attempts":[%s],"tokens_before":1,"tokens_after":1}'
)


def live(folder):
    """A short life with a dream and a pin, whose last record is an epoch. Gives its render."""
    with Journal("Ego", 400, path=folder) as journal:
        for number in range(1, EPOCHS + 1):
            if number == EPOCHS:
                journal.pin("rope", "Mend the rope.")
                journal.dream(None, force=True)
            journal.append([("World", f"Wave {number} breaks on the café."), ("Ego", "I count it.")])
        return journal.render()


def signed(data, body):
    """The file with one more record, whose checksum is right."""
    previous = int(data.splitlines()[-1][8:16], 16)
    return data + b'{"crc":"%08x",%s\n' % (zlib.crc32(body, previous), body)


def _without_line(data, number):
    lines = data.splitlines(keepends=True)
    return b"".join(lines[: number - 1] + lines[number:])


HARMLESS = {
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b" \n\n") + b"  ",
    "no last newline": lambda data: data[:-1],
}
# Each with the number of epochs that are left.
TORN = {
    "cut short": (lambda data: data[:-20], EPOCHS - 1),
    "cut inside a character": (lambda data: data[: data.rindex(b"\xa9")], EPOCHS - 1),
    "zeros after the end": (lambda data: data + bytes(4096), EPOCHS),
    "a page never written": (lambda data: data[:-40] + bytes(20) + data[-20:], EPOCHS - 1),
}
# Each with what the message must say.
REFUSED = {
    "a changed word": (lambda data: data.replace(b"Wave 1", b"Wave 7"), "journal.jsonl:4: the record is damaged"),
    "a changed last record": (lambda data: data.replace(b"Wave 4", b"Wave 7"), ":9: the record is damaged"),
    "a lost line": (lambda data: _without_line(data, 4), ":4: the record is damaged or was edited, or follows a gap"),
    "two last records joined": (lambda data: b"\0".join(data.rsplit(b"\n", 2)[:2]), ":8: the record is damaged"),
    "zeros in the middle": (lambda data: data.replace(b"Wave 1", bytes(6)), ":4: the record is damaged"),
    "newer": (lambda data: data.replace(b'"version":1', b'"version":2,"more":0'), ":1: format version 2 is newer"),
    "a changed header": (lambda data: data.replace(b'"version":1', b'"version":0'), ":1: the header is damaged"),
    "an archive": (lambda data: data.replace(b"-journal", b"-archive"), ":1: not a Lanewright journal"),
    "all zeros": (lambda data: bytes(len(data)), ":1: not a Lanewright journal"),
    "emptied": (lambda data: b"", "holds no life, but"),
    "a note": (lambda data: b"buy rope", ":1: not a Lanewright journal"),
    "utf-16": (lambda data: data.decode().encode("utf-16"), ":1: the file was saved as UTF-16"),
    "an endless line": (lambda data: data + b"x" * (17 << 20), ":10: the line is longer than 16 MiB"),
    "an unknown record": (lambda data: signed(data, b'"type":"wish"}'), ":10: the record makes no sense"),
    "a missing field": (lambda data: signed(data, b'"type":"pin","id":"x"}'), "'text' is missing"),
    "a wrong type": (lambda data: signed(data, b'"type":"unpin","id":3}'), "'id' is missing or of the wrong type"),
    "a pin never opened": (lambda data: signed(data, b'"type":"unpin","id":"x"}'), "pin 'x' is not open"),
    "half a character": (lambda data: signed(data, rb'"type":"system","system":"\ud800"}'), "is not valid Unicode"),
    "blank text": (lambda data: signed(data, b'"type":"system","system":" "}'), "system is empty"),
    "a scale too large": (lambda data: signed(data, _EPOCH % 4001), "epoch 5 is expected"),
    "a number too large": (lambda data: signed(data, _DREAM % (10**400, b"")), "'similarity' is missing or of the"),
    "an empty attempt": (lambda data: signed(data, _DREAM % (0, b"{}")), ":10: the record makes no sense"),
    "deep nesting": (lambda data: signed(data, b'"type":' + b"[" * 500_000), ":10: the record makes no sense"),
}


def spoil(folder, change, name="journal.jsonl"):
    (folder / name).write_bytes(change((folder / name).read_bytes()))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.jsonl*")}
