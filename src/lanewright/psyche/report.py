"""Format runs, telemetry and recall as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lanewright.production.report import table
from lanewright.store.runs import Record

_TELEMETRY = (  # heading, field and format
    ("epoch", "epoch", ""),
    ("life", "life", ""),
    ("voice", "voice", ""),
    ("requests", "requests", ""),
    ("prompt", "prompt_tokens", ","),
    ("cached", "cached_tokens", ","),
    ("output", "output_tokens", ","),
    ("seconds", "request_seconds", ".1f"),
    ("dreams", "dreams", ""),
    ("memories", "reminiscences", ""),
    ("KV usage", "kv_usage", ".2f"),
)
_YES_NO = {True: "yes", False: "no", None: "unknown"}


def _share(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.2f}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def _epochs(run: Record) -> str:
    return f"{run['epochs']} epoch{'s' * (run['epochs'] != 1)}"


def summary_lines(run: Record) -> Iterator[str]:
    yield f"{' and '.join(run['names'])}: {run['state']} after {_epochs(run)}, run {run['id']}"
    rows = [*_totals(run)] if run["epochs"] else []
    yield from table([*rows, *(("waiting", f"{each['life']}: {each['text']}") for each in run["waiting"])])
    yield from (f"  warning: {warning}" for warning in run["warnings"])
    if run["cause"]:
        yield f"  error: {run['cause']}"
    if run["state"] == "stopped" and run["epochs"] != run["until_epoch"]:
        yield f"  `lanewright psyche resume {run['id']}` goes on from the start of epoch {run['epochs'] + 1}"


def _totals(run: Record) -> Iterator[tuple[str, str]]:
    cached, prompt = run["cached_tokens"], run["prompt_tokens"]
    detail = f" ({cached:,} of {prompt:,} prompt tokens were cached)" if prompt else ""
    yield "warm share", _share(run["warm_share"]) + detail
    if len(run["names"]) > 1:
        yield "crossings", f"{run['crossings']} (one heard the other)"
    yield from ((name, str(run[name])) for name in ("dreams", "reminiscences"))
    yield "situations", _counts(run["situations"])
    yield "Narrator's refused drafts", _counts(run["refused_drafts"])


def list_lines(runs: Sequence[Record]) -> Iterator[str]:
    rows = [
        (run["id"], run["state"], " and ".join(run["names"]), _epochs(run), f"warm share {_share(run['warm_share'])}")
        for run in runs
        if run["state"] != "unreadable"
    ]
    yield from table(rows, "") if runs else ["No psyche has lived yet. Try `lanewright psyche run --epochs 3`."]
    yield from (f"error: {run['cause']}" for run in runs if run["state"] == "unreadable")


def telemetry_lines(rows: Sequence[Record]) -> Iterator[str]:
    """Format the telemetry table, without the columns for which the server gave nothing."""
    known = [column for column in _TELEMETRY if any(row[column[1]] is not None for row in rows)]
    body = [["unknown" if row[name] is None else format(row[name], form) for _, name, form in known] for row in rows]
    return table([[head for head, _, _ in known], *body] if body else [])


def hit_lines(hits: Sequence[Record]) -> Iterator[str]:
    for hit in hits:
        when = f"epoch {hit['epoch']}" if hit["epoch"] > 0 else "its past"
        yield f"{when}: {hit['life']}, {hit['speaker'] or 'ledger'}: {' '.join(hit['text'].split())}"
    if not hits:
        yield "Nothing found. Only what a dream has dropped is in the archives."


def recall_lines(found: Record) -> Iterator[str]:
    voices = found["voices"]
    injected = sum(row["injected"] for row in voices)
    yield f"{found['verdict'].upper()}  the memory was injected for {injected} of {len(voices)} voices"
    rows = [("voice", "verdict", "archived", "injected", "keywords", "judge", "reply")]
    for row in voices:
        archived, was_injected, judged = (_YES_NO[row[key]] for key in ("archived", "injected", "judged"))
        keywords = ", ".join(row["keywords"]) or "none"
        rows.append((row["voice"], row["verdict"], archived, was_injected, keywords, judged, row["reply"]))
    yield from table(rows)
    yield from (f"  warning: {warning}" for warning in found["warnings"])
