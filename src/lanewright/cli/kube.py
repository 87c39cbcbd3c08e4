"""`kube`: the commands for a cluster."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lanewright.cli import extras, options, output, runs
from lanewright.cli.help import group
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.operator.api import Api
    from lanewright.operator.remote import ClusterClient


Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", readable=False, help="As for kubectl. [default: $KUBECONFIG]")
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="As for kubectl. [default: the current one]")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", help="[default: the context's]")]
Changes = Annotated[list[str] | None, options.changes("image, model, args, env.NAME or build.version")]
Canary = Annotated[str, typer.Argument(metavar="CANARY", help="A Canary's name, a part of its run's id, or `last`.")]
Emit = Annotated[bool, typer.Option("--emit", help="Only print a patch, as for a Lane that Git owns.")]
Node = Annotated[str | None, typer.Option(metavar="NAME", help="The node to run on.")]


def _connect(kubeconfig: Path | None, context: str | None) -> Api:
    if not all(map(importlib.util.find_spec, ("kopf", "kubernetes"))):
        raise LanewrightError(
            "this command needs the kubernetes extra", remedy="run `pip install '.[kubernetes]'` in Lanewright's folder"
        )
    from lanewright.operator.api import connect

    return connect(kubeconfig, context)


@contextmanager
def _remote(
    kubeconfig: Path | None, context: str | None, namespace: str | None, note: str = ""
) -> Iterator[ClusterClient]:
    api = _connect(kubeconfig, context)
    from lanewright.operator.remote import ClusterClient

    with output.showing_progress(note) as progress:
        yield ClusterClient(api, namespace or api.namespace, progress)


def manifests(
    lane: options.LaneFile,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="The engine's. [default: the lane's container's]")
    ] = None,
    gpus: Annotated[int, typer.Option(min=0, max=1024, metavar="N", help="GPUs for each pod.")] = 0,
    vendor: Annotated[
        Literal["nvidia", "amd"], typer.Option(metavar="NAME", case_sensitive=False, help="nvidia or amd.")
    ] = "nvidia",
    node: Node = None,
    claim: Annotated[str | None, typer.Option(metavar="NAME", help="The volume claim with the models.")] = None,
    host_path: Annotated[str | None, typer.Option(metavar="DIR", help="Or a folder of each node.")] = None,
    changes: Changes = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Print a lane file as a Lane, and any --set as a Canary of it.

    It needs no cluster.
    """
    from lanewright.operator import manifests
    from lanewright.production.yaml_text import as_yaml

    found = manifests.read(lane, manifests.PodOptions(image, gpus, vendor, node, claim, host_path))
    made = manifests.resources(found, changes or (), namespace)
    output.print_warnings(found.warnings)
    output.show_text({"manifests": made, "warnings": found.warnings}, as_yaml(made), as_json)


def canary(
    lane: Annotated[
        str, typer.Argument(metavar="LANE", help="A Lane's name; or a lane file or manifest, which is the candidate.")
    ],
    changes: Changes = None,
    node: Node = None,
    device: Annotated[str | None, typer.Option(metavar="CARDS", help="auto, cpu, or NVIDIA cards.")] = None,
    quick: extras.Quick = False,
    load: extras.Load = False,
    max_input_tokens: extras.MaxInputTokens = None,
    promote: Annotated[bool, typer.Option("--promote", help="Promote a pass, where the Lane allows that.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Create a Canary, and wait for its verdict."""
    from lanewright.compare.report.terminal import verdict_lines
    from lanewright.compare.run import load_run

    def lines(run: Any) -> Iterator[str]:
        yield from verdict_lines(load_run(run))
        yield f"  Canary {run['canary']}" + (f": {run['promotion']['message']}" if run["promotion"] else "")

    asked = {"node": node, "device": device, "quick": quick, "load": load, "max_input_tokens": max_input_tokens}
    with _remote(kubeconfig, context, namespace, "a Canary that had no verdict yet is deleted") as remote:
        run = remote.canary(lane, changes or (), **asked, promote=promote)
    output.conclude(run, lines, as_json)


def promote(
    canary: Canary,
    override: options.Override = None,
    emit: Emit = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Put a passed Canary's change into its Lane.

    Where Git owns the Lane, print a patch.
    """
    with _remote(kubeconfig, context, namespace, "the operator finishes what it has begun") as remote:
        result = remote.promote(canary, override, emit)
    _show_change(result, as_json)


def rollback(
    lane: Annotated[str, typer.Argument(metavar="LANE", help="The Lane's name.")],
    to: options.ToRevision = None,
    reason: options.Reason = None,
    emit: Emit = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Return a Lane to an earlier revision."""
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


def operator(
    health: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz here.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the controller.

    In a pod it uses the pod's own account.
    """
    api = _connect(kubeconfig, context)
    from lanewright.operator.controller import operate

    operate(api, health)


app = group("Lanes and canaries in Kubernetes.", manifests, canary, promote, rollback, report, operator)
