"""`bench` and `audit`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import completion, extras, options, output
from lanewright.cli.compare import endpoint, refuse_url_options
from lanewright.errors import LanewrightError


def bench(
    probe: Annotated[
        str,
        typer.Argument(
            metavar="PROBE",
            help="recall, workload, load, priority, serving, speed, full_context, or any other check of a canary.",
            autocompletion=completion.probes,
        ),
    ],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A lane file to boot a twin of, or a server's URL.")],
    changes: options.Changes = None,
    material: extras.Material = None,
    max_input_tokens: extras.MaxInputTokens = None,
    recall_style: extras.RecallStyle = "completion",
    workload: extras.WorkloadFile = None,
    arrivals: extras.Arrivals = None,
    concurrency: extras.Concurrency = None,
    rate: extras.Rate = None,
    requests: extras.Requests = None,
    prefix_tokens: Annotated[int | None, options.tokens("A turn's warm prefix.", least=0)] = None,
    new_tokens: Annotated[int | None, options.tokens("A turn's new text.", least=8)] = None,
    output_tokens: Annotated[int | None, options.tokens("A turn's reply.", least=1, most=100_000)] = None,
    model: options.Model = None,
    max_context: options.MaxContext = None,
    api_key_env: options.KeyVariable = None,
    timeout: options.Timeout = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Run one probe against a lane file or a running server.

    A server feels the probe's full load; `audit` is the light check. With no baseline, a speed or a
    score is only measured; `compare` judges it.
    """
    from lanewright.compare import single
    from lanewright.compare.arguments import prepared_alone
    from lanewright.compare.report.findings import bench_lines
    from lanewright.config.load import load_lane
    from lanewright.servers.url import looks_like_url

    lane = None
    if looks_like_url(target):
        if changes:
            raise LanewrightError("a running server cannot be changed", where="--set", remedy="give a lane file")
    else:
        refuse_url_options(model, max_context, api_key_env, timeout)
        lane = load_lane(Path(target), changes or ())
    given = material, max_input_tokens, recall_style, workload, concurrency, rate, requests
    plan = extras.read_plan(*given, lane=lane.name if lane else None, arrivals=arrivals)
    sizes = {"prefix_tokens": prefix_tokens, "new_tokens": new_tokens, "output_tokens": output_tokens}
    plan = replace(plan, turn={key: size for key, size in sizes.items() if size is not None})
    name = single.check_named(probe, plan)
    if lane:
        plan.refuse_short_material(lane.knobs.get("max_context"))
    with output.showing_progress() as progress:
        subject, progress = prepared_alone(lane or endpoint(target, api_key_env, model, max_context, timeout), progress)
        found = single.bench(name, subject, plan, progress)
    output.conclude(found, bench_lines, as_json)


def audit(
    url: Annotated[str, typer.Argument(metavar="URL", help="Any OpenAI-compatible server.")],
    model: options.Model = None,
    max_context: options.MaxContext = None,
    max_input_tokens: Annotated[int, options.tokens("The longest prompt that it is asked to read.")] = 10_000,
    api_key_env: options.KeyVariable = None,
    timeout: Annotated[int, typer.Option(metavar="SECONDS", min=1, max=86_400, help="For one request.")] = 60,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be sent, and send nothing.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Check a running server with a few light requests.

    Is the prefix cache on, are cached tokens reported, is the context what it claims, and are replies sound?
    """
    from lanewright.checks.audit import intentions as audit_intentions
    from lanewright.compare import single
    from lanewright.compare.report.findings import audit_lines

    server = endpoint(url, api_key_env, model, max_context, timeout)
    intentions = audit_intentions(max_input_tokens)
    output.print_lines(
        [f"An audit of {server.url}", *(f"  {line}" for line in intentions)], stderr=as_json or not dry_run
    )
    if dry_run:
        if as_json:
            output.print_json({"url": server.url, "sends": intentions, "findings": []})
        return
    with output.showing_progress() as progress:
        found = single.audit(server, max_input_tokens, progress)
    output.conclude(found | {"sends": intentions}, audit_lines, as_json)
