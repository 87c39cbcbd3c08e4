"""`kube`: the commands for a cluster."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lanewright.cli import extras, output, runs
from lanewright.cli.lanes import LaneFile
from lanewright.cli.promote import reason_option
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.operator.api import Api
    from lanewright.operator.remote import Remote

app = typer.Typer(help="Lanes and canaries in Kubernetes.", no_args_is_help=True, rich_markup_mode=None)

Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", readable=False, help="By default $KUBECONFIG, or ~/.kube/config.")
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="By default the kubeconfig's current one.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", help="By default the context's.")]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KNOB=VALUE",
        help="Change a knob, or image, model, args, env.NAME or build.version. An empty value unsets it.",
    ),
]
Canary = Annotated[str, typer.Argument(metavar="CANARY", help="A Canary's name, a part of its run's id, or `last`.")]
Emit = Annotated[bool, typer.Option("--emit", help="Only print a patch, as for a Lane that Git owns.")]
Node = Annotated[str | None, typer.Option(metavar="NAME", help="The node to run on.")]


def _connect(kubeconfig: Path | None, context: str | None) -> Api:
    if not all(map(importlib.util.find_spec, ("kopf", "kubernetes"))):
        raise LanewrightError("this command needs the kubernetes extra", remedy="pip install 'lanewright[kubernetes]'")
    from lanewright.operator.api import connect

    return connect(kubeconfig, context)


@contextmanager
def _remote(kubeconfig: Path | None, context: str | None, namespace: str | None, note: str = "") -> Iterator[Remote]:
    api = _connect(kubeconfig, context)
    from lanewright.operator.remote import Remote

    with output.showing_progress(note) as progress:
        yield Remote(api, namespace or api.namespace, progress)


@app.command()
def manifests(
    lane: LaneFile,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="By default that of a docker launcher.")] = None,
    gpus: Annotated[int, typer.Option(min=0, max=1024, metavar="N", help="GPUs for each pod.")] = 0,
    vendor: Annotated[Literal["nvidia", "amd"], typer.Option(case_sensitive=False, help="Their maker.")] = "nvidia",
    node: Node = None,
    claim: Annotated[str | None, typer.Option(metavar="NAME", help="The volume claim with the models.")] = None,
    host_path: Annotated[str | None, typer.Option(metavar="FOLDER", help="Or a folder of each node.")] = None,
    changes: Changes = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Print a lane file as a Lane, and any --set as a Canary of it. It needs no cluster."""
    from lanewright.operator import manifests
    from lanewright.operator.promotion import as_yaml

    found = manifests.read(lane, manifests.Options(image, gpus, vendor, node, claim, host_path))
    made = manifests.resources(found, changes or (), namespace)
    output.print_lines((f"warning: {note}" for note in found.notes), stderr=True)
    if as_json:
        output.print_json({"manifests": made, "notes": found.notes})
    else:
        output.print_plain(as_yaml(made))


@app.command()
def canary(
    lane: Annotated[
        str, typer.Argument(metavar="LANE", help="A Lane's name; or a lane file or manifest, which is the candidate.")
    ],
    changes: Changes = None,
    node: Node = None,
    device: Annotated[str | None, typer.Option(metavar="CARDS", help="auto, cpu, or NVIDIA cards.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Skip the request at the candidate's full context.")] = False,
    load: Annotated[bool, typer.Option("--load", help="Also sweep concurrency and arrival rate.")] = False,
    max_input_tokens: extras.MaxInputTokens = None,
    promote: Annotated[bool, typer.Option("--promote", help="Promote a pass, where the Lane allows that.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Create a Canary, and wait for its verdict."""
    from lanewright.canary.report.terminal import verdict_lines

    def lines(run: Any) -> Iterator[str]:
        yield from verdict_lines(run)
        yield f"  Canary {run['canary']}" + (f": {run['promotion']['message']}" if run["promotion"] else "")

    asked = {"node": node, "device": device, "quick": quick, "load": load, "max_input_tokens": max_input_tokens}
    with _remote(kubeconfig, context, namespace, "a Canary that had no verdict yet is deleted") as remote:
        run = remote.canary(lane, changes or (), **asked, promote=promote)
    output.conclude(run, lines, as_json)


@app.command()
def promote(
    canary: Canary,
    override: Annotated[str | None, reason_option("Go ahead although the run did not pass, or is stale.")] = None,
    emit: Emit = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Put a passed Canary's change into its Lane. Where Git owns the Lane, print a patch."""
    with _remote(kubeconfig, context, namespace, "the operator finishes what it has begun") as remote:
        result = remote.promote(canary, override, emit)
    _show_change(result, as_json)


@app.command()
def rollback(
    lane: Annotated[str, typer.Argument(metavar="LANE", help="The Lane's name.")],
    to: Annotated[int | None, typer.Option(min=1, max=10**9, metavar="N", help="By default the one before.")] = None,
    reason: Annotated[str | None, reason_option("Why, for the history.")] = None,
    emit: Emit = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Return a Lane to an earlier revision, in the same way as a promotion."""
    with _remote(kubeconfig, context, namespace, "the operator finishes what it has begun") as remote:
        result = remote.rollback(lane, to, reason, emit)
    _show_change(result, as_json)


def _show_change(result: dict[str, Any], as_json: bool) -> None:
    lane, number = result["lane"], result["revision"]
    said = {
        "done": f"{lane} now serves revision {number}",
        "unchanged": f"{lane} serves that already, as revision {number}",
        "failed": f"FAIL  {lane} stays at revision {number}: {result['cause']}",
        "emitted": f"{lane} is left alone; commit this patch",
    }
    if as_json:
        output.print_json(result)
    else:
        output.print_lines([said[result["outcome"]]], stderr=bool(result["patch"]))
        output.print_plain(result["patch"] or "")
    raise typer.Exit(1 if result["outcome"] == "failed" else 0)


@app.command()
def report(
    canary: Canary,
    out: runs.Out = None,
    markdown: runs.Markdown = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Write a Canary's run as one HTML file that works offline."""
    with _remote(kubeconfig, context, namespace) as remote:
        record, history = remote.report(canary)
    runs.write_report(record, history, out, markdown, as_json)


@app.command()
def operator(
    health: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz here.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the controller. In a pod it uses the pod's own account."""
    api = _connect(kubeconfig, context)
    from lanewright.operator.controller import operate

    operate(api, health)
