"""What `checkpoint diff` prints."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from lanewright.voice.checkpoint.model import some

_ROWS = 25


def diff_lines(document: dict[str, Any]) -> Iterator[str]:
    yield f"{document['verdict'].upper()}  {document['baseline']['path']} → {document['candidate']['path']}"
    for finding in document["findings"]:
        yield f"  {finding['severity']}: {finding['cause']}"
        if finding["remedy"]:
            yield f"    {finding['remedy']}"
    for name in ("baseline", "candidate"):
        yield f"{name:9}  {_outline(document[name])}"
    changed = [each for each in document["families"] if not each["same"]]
    if document["config"] is not None:
        yield f"tensor families: {len(changed)} of {len(document['families'])} differ"
        yield from _table([(each["family"], _family(each["baseline"]), _family(each["candidate"])) for each in changed])
    for way, entries in document["ignore"].items():
        if entries:
            yield f"ignore list, {way}: {some(entries, 6)}"
    for section in ("config", "tokenizer"):
        if (rows := document[section]) is not None:
            yield f"{section}:" + ("" if rows else " the same")
            yield from _table([(each["setting"], _value(each["baseline"]), _value(each["candidate"])) for each in rows])
    yield "chat template:" + ("" if document["template"] else " the same")
    yield from (f"  {line:.200}" for line in document["template"])
    scanned = document["scanned_bytes"]
    yield "weights: not read; --scan-nan looks for NaN" if scanned is None else f"weights: {_size(scanned)} scanned"


def _outline(side: dict[str, Any]) -> str:
    kind = ", ".join(filter(None, (side["format"], side["architecture"], side["quantisation"])))
    dtypes = ", ".join(f"{count:,} {dtype}" for dtype, count in side["dtypes"].items())
    files = f"{side['files']} files" if side["files"] != 1 else "1 file"
    return f"{kind}: {_size(side['size_bytes'])} in {files}; tensors: {dtypes or 'none'}"


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _family(side: dict[str, Any] | None) -> str:
    if side is None:
        return "none"
    shapes = some(["×".join(map(str, shape)) or "1" for shape in side["shapes"]], 2)
    return f"{', '.join(f'{count:,} {dtype}' for dtype, count in side['dtypes'].items())} [{shapes}]"


def _value(value: Any) -> str:
    text = "none" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _table(rows: list[tuple[str, str, str]]) -> Iterator[str]:
    width = min(60, max((len(row[0]) for row in rows[:_ROWS]), default=0))
    for name, old, new in rows[:_ROWS]:
        yield f"  {name:{width}.200}  {old} → {new}"
    if len(rows) > _ROWS:
        yield f"  and {len(rows) - _ROWS:,} more; --json lists them all"
