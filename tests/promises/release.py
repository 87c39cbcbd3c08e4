"""The public surface as lines of text. `make surface` adds lines to the files, and never takes one out."""

import json
import os
from pathlib import Path

FOLDER = Path(__file__).with_name("released")
# Their keys are the user's or another program's, or they hold a knob's value. A lane's settings are in lane.txt.
OPAQUE = {"env", "knobs", "settings", "requested", "observed", "reading", "rejected", "manifests", "resident_bytes"}
VALUES = {"changes": {"baseline", "candidate", "before", "after", "from", "to"}}
KINDS = {str: "text", bool: "boolean", int: "number", float: "number", list: "list", dict: "object"}


def _stored(name):
    path = FOLDER / f"{name}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def _keep(name, lines):
    (FOLDER / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))


def _compare(name, gone, new):
    assert not gone, f"programs rely on these lines of {name}.txt, so they must stay: {sorted(gone)}"
    if new and os.environ.get("SURFACE") == "grow":
        _keep(name, _stored(name) | new)
        return
    assert not new, f"new in {name}.txt, and promised for good if `make surface` adds them: {sorted(new)}"


def check_lines(name, lines):
    lines, stored = set(lines), _stored(name)
    _compare(name, stored - lines, lines - stored)


def _fields(value, path="", parent=""):
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]", parent)
    elif isinstance(value, dict):
        for key, item in value.items():
            place = f"{path}.{key}".lstrip(".")
            if key in OPAQUE or key in VALUES.get(parent, ()):
                yield place, None
                continue
            yield place, KINDS.get(type(item))
            yield from _fields(item, place, key)


def check_fields(name, *documents):
    """Each field's path and type. A null has no type, and what is under a null or an empty list cannot be missed."""
    name, found = f"json/{name.replace(' ', '-')}", set(_fields(list(json.loads(json.dumps(documents))), ""))
    found = {(path.removeprefix("[]."), kind) for path, kind in found}
    stored = {(*line.split(" "), None)[:2] for line in _stored(name)}
    paths, filled = {path for path, _ in found}, {path.rpartition(".")[0] for path, _ in found}
    typed = {path for path, kind in stored if kind}
    gone = {path for path, _ in stored if path not in paths and path.rpartition(".")[0] in filled}
    gone |= {f"{path} is now {kind}" for path, kind in found - stored if kind and path in typed}
    new = {(path, kind) for path, kind in found if path not in {path for path, _ in stored}}
    new -= {(path, None) for path, kind in new if kind}
    _compare(name, gone, {f"{path} {kind or ''}".strip() for path, kind in new})
