"""Compare what a lane's file declares, what was promoted, and what runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import BuildChoice, Lane
from lanewright.production import evidence
from lanewright.production.gateway.state import SERVABLE, LaneState
from lanewright.production.settings import DeclaredLane, Settings, delta, differing, identity
from lanewright.production.status import Survey
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import installed_launch
from lanewright.servers.side import describe_side
from lanewright.store.production import ProductionStore, Revision
from lanewright.store.runs import Record

_IN_ORDER = (*SERVABLE, LaneState.STARTING)
_DIGEST_REMEDIES = {
    "build": "it has no digest; use build.container, or name a launcher's image by its @sha256: digest",
    "model": "it has no digest; give the lane a model that this machine can read",
}


def drift(store: ProductionStore, asked: Sequence[str], progress: Progress) -> Record:
    survey = Survey(store)
    lanes = [_lane(store, survey, name, progress) for name in survey.names(asked)]
    if not lanes:
        raise LanewrightError("no lane has been served or promoted", remedy="start with `lanewright serve LANE.yaml`")
    return {"verdict": "fail" if any(lane["differences"] for lane in lanes) else "pass", "lanes": lanes}


def _difference(
    kind: str,
    setting: str,
    remedy: str,
    declared: Any = None,
    promoted: Any = None,
    running: Any = None,
    cause: str | None = None,
) -> Record:
    sides = {"declared": declared, "promoted": promoted, "running": running}
    return {"kind": kind, "setting": setting.removeprefix("knobs."), **sides, "cause": cause, "remedy": remedy}


def _state_remedy(name: str, live: Record | None) -> str:
    if live is None:
        return "start `lanewright serve`"
    if live.get("left_out"):
        return "mend its file, and restart `serve`"
    if live["state"] == LaneState.UNRESPONSIVE:
        return "nothing yet: `serve` restarts the engine unless it recovers"
    if live.get("boot_stalled"):
        return f"`lanewright stop {name}` ends the boot, and `lanewright start {name}` tries another"
    return f"run `lanewright start {name}`"


def _lane(store: ProductionStore, survey: Survey, name: str, progress: Progress) -> Record:
    revision, state, live = store.current(name), survey.state(name), survey.live(name)
    found, unknown = [], []
    if state not in _IN_ORDER or (live and live.get("boot_stalled")):
        remedy, cause = _state_remedy(name, live), live["cause"] if live else None
        found.append(_difference("state", "state", remedy, None, LaneState.READY, state, cause))
    if count := store.restarts(name):
        remedy = f"`lanewright history {name}` gives the causes, and `lanewright start {name}` clears the count"
        found.append(_difference("restarts", "restarts", remedy, promoted=0, running=count))
    for alarm in store.unattended(name, "alarm"):
        remedy = f"see `lanewright history {name}`; a promotion, a rollback or `lanewright start {name}` clears this"
        found.append(_difference("probation", "probation", remedy, cause=alarm["cause"]))
    for cause in store.stop_errors(name):
        remedy = f"end it yourself; `lanewright start {name}` then clears this"
        found.append(_difference("state", "stop", remedy, cause=cause))
    takes_a_key = not revision or ENGINES[revision.described["settings"]["engine"]].api_key_variable
    if takes_a_key and (warning := survey.open_port_warning(name)):
        cause, _, remedy = warning.rpartition("; ")
        found.append(_difference("state", "key", remedy, cause=cause))
    for change in (change for entry in store.unattended(name, "replace") for change in entry["changes"]):
        remedy = f"it was replaced, and no run vouches for it; restore it and roll back, or `lanewright start {name}`"
        found.append(_difference("replaced", change["setting"], remedy, None, change["baseline"], change["candidate"]))
    if len(engines := survey.engines(name)) > 1 and not (live and (live["changing"] or state == LaneState.STARTING)):
        found.append(_difference("state", "engines", "restart `lanewright serve`", promoted=1, running=len(engines)))
    if revision and (file := store.file(name)):
        engine = survey.engine(name)
        running = engine.notes if engine else None
        # Half way through a promotion, the three differ for a moment and on purpose.
        if not (live and live["changing"]):
            found += _settings(file[0], revision, running, live, progress)
            found += _evidence(revision.evidence, running["evidence"]) if running else []
        described = revision.described
        unknown = [(part, how) for part, how in _DIGEST_REMEDIES.items() if not described[part]["digest"]]
        proofs = (running["evidence"] if running else revision.evidence)["proofs"]
        unknown += [(proof["knob"], proof["remedy"]) for proof in proofs if proof["status"] == "unknown"]
    return {
        "lane": name,
        "verdict": "fail" if found else "pass",
        "revision": revision and revision.number,
        "state": state,
        "probation": survey.probation(name),
        "differences": found,
        "unknown": [{"setting": setting, "remedy": remedy} for setting, remedy in unknown],
    }


def _settings(
    path: Path, revision: Revision, notes: Record | None, live: Record | None, progress: Progress
) -> Iterator[Record]:
    promoted = identity(revision.described)
    running = identity(notes["described"]) if notes else None
    declared: Settings = promoted
    try:
        file = DeclaredLane.read(path)
        declared = identity(describe_installed(file.in_production, revision.described, progress))
        wanted = file.lane.serve.model_dump(mode="json")
        options = live["options"] if live else wanted
        for name, value in delta(options, wanted).items():
            yield _difference("setting", f"serve.{name}", "restart `serve`", value, running=options.get(name))
    except LanewrightError as error:
        cause = f"{error.where or path}: {error.what}"
        yield _difference("file", "file", error.remedy or "mend it", cause=cause)
    for name in {**differing(promoted, declared), **differing(promoted, running or promoted)}:
        values = declared.get(name), promoted.get(name), running and running.get(name)
        digest = "sha256:" in str(values[1]) and not name.startswith("build.")
        if running and values[2] != values[1]:
            remedy = "restore what was promoted, and restart `serve`"
        else:
            remedy = "undo it, then canary and promote it; the next `serve` would start it untested"
        yield _difference("digest" if digest else "setting", name, remedy, *values)


def _evidence(promoted: Record, running: Record) -> Iterator[Record]:
    read_log = "read the engine's log; `lanewright status` names it"
    for proof in evidence.lost_proofs(promoted, running):
        remedy, cause = proof["remedy"] or read_log, evidence.proof_text(proof)
        yield _difference("proof", proof["knob"], remedy, None, "proven", proof["status"], cause)
    for name, cause in evidence.lost_qualities(promoted, running).items():
        yield _difference("proof", name, read_log, None, True, False, cause)


def describe_installed(lane: Lane, known: Record, progress: Progress) -> Record:
    """Describe a lane's model and build as installed now, fetching nothing. `known` is the lane as it last ran."""
    described = describe_side(installed_launch(lane, progress))
    in_a_volume = ENGINES[lane.engine].stage and lane.build.container and not described["model"]["digest"]
    if in_a_volume and described["model"]["path"] == known["model"]["path"]:  # only a container could read it
        described["model"] = known["model"]
    # Where the best kind of a pinned build does not exist, a lesser one was installed, and is still the one.
    pinned = not (lane.runs_elsewhere or lane.build.executable) and Path(described["argv"][0]).is_absolute()
    same = lane.build == BuildChoice.model_validate(known["settings"]["build"]) and Path(known["argv"][0]).exists()
    return described | ({"build": known["build"]} if pinned and same and not described["build"]["digest"] else {})
