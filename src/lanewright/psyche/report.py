"""Runs, telemetry and recall, as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lanewright.production.report import table
from lanewright.store.runs import Record


def _share(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.2f}"


def _count(count: float | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def summary_lines(run: Record) -> Iterator[str]:
    epochs = f"{run['epochs']} epoch{'s' * (run['epochs'] != 1)}"
    yield f"{' and '.join(run['names'])}: {run['state']} after {epochs}, run {run['id']}"
    tokens = f" ({run['cached_tokens']:,} of {run['prompt_tokens']:,} prompt tokens)" if run["prompt_tokens"] else ""
    rows = [("warm share", _share(run["warm_share"]) + tokens)]
    rows += [("crossings", str(run["crossings"]))] * (len(run["names"]) > 1)
    rows += [("dreams", str(run["dreams"])), ("reminiscences", str(run["reminiscences"]))]
    rows += [("situations", _counts(run["situations"])), ("refused drafts", _counts(run["rejections"]))]
    rows += [("waiting", f"{each['life']}: {each['text']}") for each in run["waiting"]]
    yield from table(rows)
    yield from (f"  warning: {warning}" for warning in run["warnings"])
    if run["cause"]:
        yield f"  error: {run['cause']}"


def list_lines(runs: Sequence[Record]) -> Iterator[str]:
    rows = [
        (
            run["id"],
            run["state"],
            " and ".join(run["names"]),
            f"{run['epochs']} epochs",
            f"warm {_share(run['warm_share'])}",
        )
        for run in runs
        if "error" not in run
    ]
    yield from table(rows, "") if runs else ["No psyche has lived yet. Try `lanewright psyche run --epochs 3`."]
    yield from (f"error: {run['error']}" for run in runs if "error" in run)


def telemetry_lines(rows: Sequence[Record]) -> Iterator[str]:
    head = ("epoch", "life", "voice", "prompt", "cached", "output", "seconds", "dreams", "memories", "KV usage")
    counts = ("prompt_tokens", "cached_tokens", "output_tokens", "seconds", "dreams", "reminiscences")
    body = [
        (str(row["epoch"]), row["life"], row["voice"], *(_count(row[name]) for name in counts), _share(row["kv_usage"]))
        for row in rows
    ]
    return table([head, *body] if body else [])


def recall_lines(found: Record) -> Iterator[str]:
    def said(answer: bool | None) -> str:
        return {True: "yes", False: "no", None: "unknown"}[answer]

    judge, voices = found["judge"], found["voices"]
    injected = sum(row["injected"] for row in voices)
    yield f"{found['verdict'].upper()}  the memory was injected for {injected} of {len(voices)} voices"
    rows = [("voice", "verdict", "archived", "injected", "keywords", "judge", "reply")]
    for row in voices:
        facts = (
            said(row["archived"]),
            said(row["injected"]),
            ", ".join(row["keywords"]) or "none",
            said(row["judged"]),
        )
        rows.append((row["voice"], row["verdict"], *facts, row["reply"]))
    yield from table(rows)
    if kept := [row["voice"] for row in voices if row["in_prefix"]]:
        yield f"  warning: keywords were still in the prompt of {', '.join(kept)}, and not only in the archive"
    if not judge["sound"]:
        right = sum(control["judged"] == control["expected"] for control in judge["controls"])
        yield (
            f"  warning: the judge, {judge['model']}, got {right} of {len(judge['controls'])} known answers right, "
            "so it was not asked; name a larger model with --judge"
        )
