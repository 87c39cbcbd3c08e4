"""Report what each lane is doing, from the supervisor if there is one, the store and the engines' own folders."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.production import control, home
from lanewright.production.gateway.state import LaneState
from lanewright.production.probation import saved
from lanewright.production.recording import traffic
from lanewright.servers.processes.detached import DetachedProcess
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record


def chosen(names: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    for name in (name for name in names if name not in known):
        remedy = suggestion(name, known) if known else "`lanewright serve LANE.yaml` starts one"
        raise LanewrightError(f"production has no lane named {name!r}", remedy=remedy)
    return names


class Survey:
    """The state of production's lanes and engines at one moment."""

    def __init__(self, store: ProductionStore) -> None:
        self._store = store
        self.supervisor = control.live()
        self._live: Record = self.supervisor["lanes"] if self.supervisor else {}
        self._engines = [process for process in home.processes() if process.alive]

    def names(self, asked: Sequence[str]) -> Sequence[str]:
        """Check the names asked for. By default, list the served lanes, or with no supervisor all that have served."""
        ever = [name for name in self._store.lanes() if self._store.current(name)]
        return chosen(asked, [*self._live, *ever]) or list(self._live) or ever

    def live(self, name: str) -> Record | None:
        return self._live.get(name)

    def engines(self, name: str) -> list[DetachedProcess]:
        return [process for process in self._engines if process.notes["lane"] == name]

    def engine(self, name: str) -> DetachedProcess | None:
        """Return the engine that serves the lane, or that a supervisor would adopt."""
        live = self.live(name)
        found = [e for e in self.engines(name) if (e.folder.name == live["engine"] if live else e.notes["usable"])]
        return found[-1] if found else None

    def open_port_warning(self, name: str) -> str | None:
        engine = self.engine(name)
        return engine.notes.get("open_port") if engine else None

    def state(self, name: str) -> str:
        live = self.live(name)
        return live["state"] if live else "unsupervised" if self.engines(name) else "down"

    @cached_property
    def _traffic(self) -> dict[str, Record]:
        return {name: totals | {"recording": traffic.is_recording()} for name, totals in traffic.totals().items()}

    def probation(self, name: str) -> Record | None:
        if live := self.live(name):
            return live.get("probation")
        state, revision = saved.load(name), self._store.current(name)
        return state.shown() if revision and state.revision == revision.number else None

    def lane(self, name: str) -> Record:
        revision, engine, live = self._store.current(name), self.engine(name), self.live(name) or {}
        shown = engine.notes["evidence"] if engine else None
        responds = live.get("state") not in (LaneState.UNRESPONSIVE, LaneState.RESTARTING)
        described = engine.notes["described"] if engine else revision and revision.described
        file = self._store.file(name)
        return {
            "lane": name,
            "state": self.state(name),
            "cause": live.get("cause"),
            "changing": bool(live.get("changing")),
            "revision": revision and revision.number,
            "run": revision and revision.run,
            "file": str(file[0]) if file else live.get("left_out"),
            "engine": described and described["settings"]["engine"],
            "build": described and described["build"],
            "model": described and described["model"],
            "aliases": live["options"]["aliases"] if live else None,
            "healthy": shown and shown["healthy"] and responds,
            "restarts": self._store.restarts(name),
            "requests_in_flight": live.get("requests_in_flight"),
            "requests_waiting": live.get("requests_waiting"),
            "probation": self.probation(name),
            "traffic": self._traffic.get(name),
            "process": engine and _process(engine),
            "proofs": (shown or (revision.evidence if revision else {})).get("proofs", []),
            "warnings": [*self._store.stop_errors(name), *filter(None, [self.open_port_warning(name)])],
        }


def _process(engine: DetachedProcess) -> Record:
    return {"pid": engine.pid, "port": engine.notes["port"], "started": engine.notes["started"], "log": str(engine.log)}


def status(store: ProductionStore, asked: Sequence[str]) -> Record:
    survey = Survey(store)
    supervisor = survey.supervisor and {key: survey.supervisor[key] for key in ("url", "pid")}
    return {"supervisor": supervisor, "lanes": [survey.lane(name) for name in survey.names(asked)]}
