"""`compare` and `snapshot`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanewright.cli import extras, options, output
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.checks.plan import Plan
    from lanewright.compare.arguments import Argument
    from lanewright.lane import Gate, Lane
    from lanewright.servers.snapshot import Recorded
    from lanewright.servers.url import Endpoint

_MOST_CANDIDATES = 64
_MARGINS = ("slowdown", "kl", "distance", "recall_drop", "likelihood_drop", "disagreement")
_NO_VALUE = "-"

Stress = Annotated[
    bool,
    typer.Option("--stress", help="Also send a URL what could crash it: a full context, too long a prompt, a burst."),
]
Depth = Annotated[int | None, options.tokens("The longest prompt. [default: what takes about a second]", least=128)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what a URL would be sent, and send nothing.")]


def compare(
    baseline: Annotated[
        str, typer.Argument(metavar="BASELINE", help="A lane file, a URL, a snapshot or a model file.")
    ],
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="One or more of the same.")],
    api_key_env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The variable with a URL's key. Give it once for each URL, with - for none."),
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Which model, once for all URLs or once for each.")
    ] = None,
    max_context: options.MaxContext = None,
    timeout: options.Timeout = None,
    margin: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=X", help=f"Set a margin: {', '.join(_MARGINS)}. May be repeated."),
    ] = None,
    depth: Depth = None,
    stress: Stress = False,
    only: extras.Only = None,
    quick: extras.Quick = False,
    time_limit: extras.TimeLimit = None,
    material: extras.Material = None,
    max_input_tokens: extras.MaxInputTokens = None,
    recall_style: extras.RecallStyle = "completion",
    workload: extras.WorkloadFile = None,
    arrivals: extras.Arrivals = None,
    keep_replies: extras.KeepReplies = False,
    load: extras.Load = False,
    concurrency: extras.Concurrency = None,
    rate: extras.Rate = None,
    requests: extras.Requests = None,
    fresh: extras.Fresh = False,
    dry_run: DryRun = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Compare running servers, snapshots, lane files or model files.

    A URL gets one request at a time, and nothing that is meant to crash it. For example:

    \b
      lanewright compare http://localhost:8080 http://localhost:8081
      lanewright compare before.json http://localhost:8080
      lanewright compare model-Q8_0.gguf model-Q5_K_M.gguf model-Q4_K_M.gguf
    """
    from lanewright.compare.arguments import compare_arguments
    from lanewright.compare.ranking import quants_of
    from lanewright.compare.report import findings, terminal
    from lanewright.lane import Lane
    from lanewright.stats.rules import overall

    if len(candidates) > _MOST_CANDIDATES:
        raise LanewrightError(f"there are more than {_MOST_CANDIDATES} candidates", remedy="give fewer")
    names = [baseline, *candidates]
    arguments = _read_arguments(names, api_key_env or [], model or [], max_context, timeout)
    given = material, max_input_tokens, recall_style, workload, concurrency, rate, requests, load
    lane = next((each.name for each in arguments if isinstance(each, Lane)), None)
    plan = extras.read_plan(*given, lane=lane, arrivals=arrivals, keep_replies=keep_replies)
    gate = _gate(arguments, margin or [], depth)
    plan = replace(plan, only=only, quick=quick, time_limit=time_limit, stress=stress, fresh=fresh, gate=gate)
    if not _announce(arguments, plan, dry_run, as_json):
        return
    with extras.showing_comparison(as_json, fresh) as progress:
        runs = compare_arguments(list(zip(names, arguments, strict=True)), plan, progress)
    if len(runs) == 1:
        output.conclude(runs[0].document(), lambda _: terminal.canary_lines(runs[0]), as_json)
    verdict = overall(run.verdict or "inconclusive" for run in runs)
    quants = quants_of(runs)
    document: dict[str, object] = {"verdict": verdict, "runs": [run.document() for run in runs]}
    document["quants"] = quants.model_dump(mode="json") if quants else None
    output.conclude(document, lambda _: findings.candidates_lines(verdict, baseline, runs, quants), as_json)


def snapshot(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A URL, a lane file or a model file.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="Where to write it.")],
    api_key_env: options.KeyVariable = None,
    model: options.Model = None,
    max_context: options.MaxContext = None,
    timeout: options.Timeout = None,
    depth: Depth = None,
    stress: Stress = False,
    quick: Annotated[bool, typer.Option("--quick", help="Take fewer samples; a close call stays open.")] = False,
    max_input_tokens: extras.MaxInputTokens = None,
    recall_style: extras.RecallStyle = "completion",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    dry_run: DryRun = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Record a server's answers, speed and settings, to compare with later.

    The file holds no key, and none of your text. For example:

    \b
      lanewright snapshot http://localhost:8080 --out before.json
      lanewright compare before.json http://localhost:8080   # after your upgrade
    """
    from lanewright.checks.plan import Plan
    from lanewright.compare import single
    from lanewright.compare.arguments import prepared_alone
    from lanewright.compare.report.findings import snapshot_lines
    from lanewright.servers.snapshot import Recorded
    from lanewright.servers.url import Endpoint

    [argument] = _read_arguments(
        [target], [api_key_env] if api_key_env else [], [model] if model else [], max_context, timeout
    )
    if isinstance(argument, Recorded):
        raise LanewrightError("this is already a snapshot", where=target, remedy="give a URL or a lane file")
    _check_can_write(out, force)
    if depth is None and isinstance(argument, Endpoint):
        depth = single.depth_of_last_snapshot(argument)
    gate = _gate([argument], [], depth)
    plan = Plan(quick, max_input_tokens=max_input_tokens, recall_style=recall_style, stress=stress, gate=gate)
    if not _announce([argument], plan, dry_run, as_json):
        return
    with output.showing_progress("no snapshot was written") as progress:
        subject, progress = prepared_alone(argument, progress)
        taken, run = single.take_snapshot(subject, plan, progress)
    output.write_out(out, taken.text())
    found = {
        "verdict": run.verdict,
        "path": str(out.absolute()),
        "run": run.id,
        "target": taken.side.url or target,
        "model": taken.side.model.name,
        "settings": taken.side.shown,
        "depth_tokens": taken.sizes.depth_tokens,
        "trials": sum(map(len, taken.trials.values())),
        "warnings": [*run.warnings, *single.snapshot_gaps(taken)],
    }
    output.conclude(found, snapshot_lines, as_json)


def endpoint(
    url: str, key_variable: str | None, model: str | None, context: int | None, timeout: int | None
) -> Endpoint:
    from lanewright.production.own_gateway import with_gateway_key
    from lanewright.servers.url import endpoint_at

    return with_gateway_key(endpoint_at(url, key_variable, model, context, timeout or options.TIMEOUT))


def refuse_url_options(*given: object) -> None:
    if any(given):
        what = "--model, --max-context, --api-key-env and --timeout are for a URL"
        raise LanewrightError(what, remedy="leave them out; a lane file has its own settings")


def measured_baseline(text: str | None, key_variable: str | None, lane: Lane, plan: Plan) -> Recorded | Endpoint | None:
    """Read a canary's --baseline. Of a URL's several models, the lane's is taken."""
    from lanewright.servers.snapshot import read_snapshot
    from lanewright.servers.url import looks_like_url

    if not (text and looks_like_url(text)):
        if key_variable:
            raise LanewrightError("there is no URL to send it to", where="--api-key-env", remedy="add --baseline URL")
        return read_snapshot(Path(text)) if text else None
    server = replace(endpoint(text, key_variable, None, None, None), any_model=False, likely_model=lane.name)
    _announce([server, lane], plan, dry_run=False, as_json=False)
    return server


def _read_arguments(
    texts: Sequence[str], keys: Sequence[str], models: Sequence[str], context: int | None, timeout: int | None
) -> list[Argument]:
    from lanewright.compare.arguments import read_file_argument
    from lanewright.servers.snapshot import Recorded
    from lanewright.servers.url import looks_like_url

    urls = [at for at, text in enumerate(texts) if looks_like_url(text)]
    if not urls:
        refuse_url_options(keys, models, context, timeout)
    # A key is never sent to a second server on a guess.
    models = [*models] * len(urls) if len(models) == 1 else models
    for option, values in (("--api-key-env", keys), ("--model", models)):
        if values and len(values) != len(urls):
            what = f"there are {len(urls)} URLs, and it is given {len(values)} time{'s' * (len(values) > 1)}"
            raise LanewrightError(
                what, where=option, remedy=f"give it once for each, in order, with {_NO_VALUE} for none"
            )
    arguments: dict[int, Argument] = {at: read_file_argument(text) for at, text in enumerate(texts) if at not in urls}
    recorded = (each.snapshot.profile.weights.name for each in arguments.values() if isinstance(each, Recorded))
    likely_model = next(recorded, None)
    for number, at in enumerate(urls):
        key, model = (values[number] if values and values[number] != _NO_VALUE else None for values in (keys, models))
        server = endpoint(texts[at], key, model, context, timeout)
        arguments[at] = replace(server, any_model=False, likely_model=likely_model)
    return [arguments[at] for at in range(len(texts))]


def _gate(arguments: Sequence[Argument], margins: Sequence[str], depth: int | None) -> Gate | None:
    """Return the first lane's gate, or the default one, with the margins and depth that were given."""
    from pydantic import ValidationError

    from lanewright.lane import Gate, Lane

    if not (margins or depth):
        return None
    gate = next((each.gate for each in arguments if isinstance(each, Lane)), Gate())
    values = gate.model_dump() | ({"depth": depth} if depth else {})
    for text in margins:
        name, _, value = (part.strip().lower() for part in text.partition("="))
        if name not in _MARGINS:
            raise LanewrightError(
                f"unknown margin {name[:40]!r}", where="--margin", remedy=f"use {', '.join(_MARGINS)}"
            )
        values[name] = value
    try:
        return Gate(**values)
    except ValidationError as error:
        what = f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg'].lower()}"
        raise LanewrightError(what, where="--margin", remedy="write a fraction, as in slowdown=0.25") from None


def _announce(arguments: Sequence[Argument], plan: Plan, dry_run: bool, as_json: bool) -> bool:
    """Say what each URL will be sent, and return whether to go on."""
    from lanewright.checks.table import comparison_checks
    from lanewright.compare.cost import requests_to_a_url
    from lanewright.lane import Lane
    from lanewright.servers.snapshot import Recorded
    from lanewright.servers.url import Endpoint

    urls = list(dict.fromkeys(each.url for each in arguments if isinstance(each, Endpoint)))
    gate = plan.gate or next((each.gate for each in arguments if isinstance(each, Lane)), None)
    recorded = (each.snapshot.sizes for each in arguments if isinstance(each, Recorded))
    depth = next(
        (max(sizes.depth_tokens, sizes.recall_depth_tokens or 0) for sizes in recorded), gate.depth if gate else None
    )
    sends = requests_to_a_url(comparison_checks(plan), plan, depth) if urls else []
    lines = [f"{' and '.join(urls)} will be sent", *(f"  {line}" for line in sends)] if urls else []
    if dry_run:
        output.show(
            {"urls": urls, "sends": sends}, lines or ["there is no URL, so nothing would be sent to one"], as_json
        )
    else:
        output.print_lines(lines, stderr=True)
    return not dry_run


def _check_can_write(out: Path, force: bool) -> None:
    """Raise before minutes are spent. A snapshot of a server that has since changed cannot be taken again."""
    if out.is_dir():
        raise LanewrightError("this is a folder", where=str(out), remedy="name a file, such as before.json")
    if out.is_file() and out.stat().st_size and not force:
        raise LanewrightError("this file exists", where=str(out), remedy="choose another name, or add --force")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise LanewrightError("this cannot be written", where=str(out), remedy="check the path and its permissions")
