"""`checkpoint diff`: compare a checkpoint with its baseline, as a JSON document and as printed lines."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lanewright.progress import Progress
from lanewright.voice.checkpoint import checks
from lanewright.voice.checkpoint.checks import Weights
from lanewright.voice.checkpoint.model import Anomaly, Checkpoint, Severity, family_of, weights_of
from lanewright.voice.checkpoint.reading import read_checkpoint
from lanewright.voice.checkpoint.scan import scan_weights
from lanewright.voice.words import some

_SEVERITIES = ("error", "warning", "info")

_ROWS = 25


def diff_checkpoints(a: Path, b: Path, progress: Progress, *, scan: bool = False) -> dict[str, Any]:
    baseline, candidate = read_checkpoint(a, progress), read_checkpoint(b, progress)
    old, new = weights_of(baseline), weights_of(candidate)
    findings = [*_about_the_baseline(baseline, candidate), *_about_the_candidate(baseline, candidate, old, new)]
    scanned_bytes, found = scan_weights(candidate, progress) if scan else (None, [])
    findings += found
    findings.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    failed, alike = any(each.severity == "error" for each in findings), baseline.format == candidate.format
    return {
        "verdict": "fail" if failed else "inconclusive" if any(each.blinds for each in findings) else "pass",
        "baseline": _outline(baseline, old),
        "candidate": _outline(candidate, new),
        "findings": [{key: value for key, value in asdict(each).items() if key != "blinds"} for each in findings],
        "families": _families(old, new),
        "ignore": {
            "added": sorted(set(candidate.ignore) - set(baseline.ignore)),
            "removed": sorted(set(baseline.ignore) - set(candidate.ignore)),
        },
        "config": checks.changes(baseline.config, candidate.config) if alike else None,
        "tokenizer": checks.changes(baseline.tokenizer, candidate.tokenizer) if alike else None,
        "template": checks.template_diff(baseline, candidate),
        "scanned_bytes": scanned_bytes,
    }


def _other_class(baseline: Checkpoint, candidate: Checkpoint) -> bool:
    return bool(baseline.architecture and candidate.architecture) and baseline.architecture != candidate.architecture


def _about_the_baseline(baseline: Checkpoint, candidate: Checkpoint) -> Iterator[Anomaly]:
    if baseline.format != candidate.format:
        what = f"the baseline is {baseline.format} and the candidate is {candidate.format}"
        what += ", so tensors, config and tokenizer are not compared name by name"
        remedy = f"compare with a sound {candidate.format} of the same model"
        yield Anomaly("warning", "format", what, remedy, blinds=True)
    elif _other_class(baseline, candidate):
        yield Anomaly(
            "warning",
            "architecture",
            f"the baseline is of another architecture class ({baseline.architecture:.80}, where the candidate is "
            f"{candidate.architecture:.80}), so it cannot show a fault in what only the candidate's class has",
            "compare with a sound checkpoint of the candidate's class, or export it with the baseline's",
            blinds=True,
        )
    if missing := baseline.missing_files:
        what = f"the baseline has missing shards: {some(missing)}"
        yield Anomaly("warning", "missing-shards", what, "download them, and compare again", missing, blinds=True)
    for fault in baseline.faults:
        blinds = fault.severity == "error"
        yield replace(fault, severity="warning", cause=f"in the baseline, {fault.cause}", blinds=blinds)


def _about_the_candidate(baseline: Checkpoint, candidate: Checkpoint, old: Weights, new: Weights) -> Iterator[Anomaly]:
    if missing := candidate.missing_files:
        yield Anomaly("error", "missing-shards", f"missing shards: {some(missing)}", "download them", missing)
    yield from candidate.faults
    yield from checks.routers(old, new)
    yield from checks.quantisation(new, candidate)
    yield from checks.truncation(baseline, candidate)
    # With no index to say what a missing shard held, whatever is absent may be in it.
    whole = not missing or bool(candidate.unread)
    if whole:
        yield from checks.lost_parts(old, new, baseline, candidate)
    if whole or candidate.architecture:
        yield from checks.templates(baseline, candidate)
    if baseline.format != candidate.format:
        return
    severity: Severity = "warning" if _other_class(baseline, candidate) else "error"
    if whole:
        yield from checks.lost_tensors(old, new, candidate, severity)
        yield from checks.tokenizer(baseline, candidate)
    yield from checks.shapes(old, new, severity)
    yield from checks.config(baseline, candidate)


def _outline(checkpoint: Checkpoint, weights: Weights) -> dict[str, Any]:
    return {
        "path": str(checkpoint.path),
        "format": checkpoint.format,
        "architecture": checkpoint.architecture,
        "quantisation": checkpoint.method,
        "files": len(checkpoint.files),
        "tensors": len(checkpoint.tensors),
        "size_bytes": sum(tensor.size for tensor in checkpoint.tensors),
        "dtypes": dict(Counter(tensor.dtype for tensor in checkpoint.tensors).most_common()),
        "parts": dict(Counter(weight.part for weight in weights.values())),
        "routers": sum(weight.is_router for weight in weights.values()),
    }


def _families(old: Weights, new: Weights) -> list[dict[str, Any]]:
    """Compare the families of tensors: those whose names differ only by a layer's or an expert's number."""
    sides = [_by_family(old), _by_family(new)]
    rows = ((name, sides[0].get(name), sides[1].get(name)) for name in sorted({*sides[0], *sides[1]}))
    return [{"family": name, "same": a == b, "baseline": a, "candidate": b} for name, a, b in rows]


def _by_family(weights: Weights) -> dict[str, dict[str, Any]]:
    stored: dict[str, Counter[tuple[str, tuple[int, ...]]]] = {}
    for key, weight in weights.items():
        if weight.pieces:
            stored.setdefault(family_of(key), Counter())[weight.dtype, weight.pieces[0].shape] += 1
    families = {}
    for name, kinds in stored.items():
        dtypes = Counter[str]()
        for (dtype, _), count in sorted(kinds.items()):
            dtypes[dtype] += count
        shapes = [list(shape) for shape in sorted({shape for _, shape in kinds})]
        families[name] = {"count": kinds.total(), "dtypes": dict(dtypes), "shapes": shapes}
    return families


def diff_lines(document: dict[str, Any]) -> Iterator[str]:
    yield f"{document['verdict'].upper()}  {document['baseline']['path']} → {document['candidate']['path']}"
    for finding in document["findings"]:
        yield f"  {finding['severity']}: {finding['cause']}"
        if finding["remedy"]:
            yield f"    {finding['remedy']}"
    for name in ("baseline", "candidate"):
        yield f"{name:9}  {_side_text(document[name])}"
    changed = [each for each in document["families"] if not each["same"]]
    if document["config"] is not None:
        yield f"tensor families: {len(changed)} of {len(document['families'])} differ"
        yield from _table(
            [(each["family"], _family_text(each["baseline"]), _family_text(each["candidate"])) for each in changed]
        )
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


def _side_text(side: dict[str, Any]) -> str:
    kind = ", ".join(filter(None, (side["format"], side["architecture"], side["quantisation"])))
    dtypes = ", ".join(f"{count:,} {dtype}" for dtype, count in side["dtypes"].items())
    files = f"{side['files']} files" if side["files"] != 1 else "1 file"
    return f"{kind}: {_size(side['size_bytes'])} in {files}; tensors: {dtypes or 'none'}"


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _family_text(side: dict[str, Any] | None) -> str:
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
