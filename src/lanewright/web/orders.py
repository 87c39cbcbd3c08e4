"""What an administrator may do from a page: cancel a run, promote and roll back.

A page first asks what a change would do, and shows that. Its order names the revision that it showed, and is refused
if the lane has moved since. The change itself is the command line's, under the same policy.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Annotated

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import Field

from lanewright import paths
from lanewright.compare.report.summary import summarise
from lanewright.compare.run import Run, load_run
from lanewright.config.diff import changes_text
from lanewright.errors import LanewrightError, plain_errors
from lanewright.lane import Section
from lanewright.production import control, offline_promotion, policy, proposal, report
from lanewright.production.choice import chosen_run
from lanewright.production.settings import changes, identity
from lanewright.progress import Progress
from lanewright.store import cancel
from lanewright.store.production import ProductionStore, open_production
from lanewright.store.runs import Record, open_store
from lanewright.web.body import read_body
from lanewright.web.runs import RUN

_KEPT_ORDERS = 20
_Revision = Annotated[int, Field(ge=0, le=10**9)]


class Confirmed(Section):
    """A page's order to promote. `seen` is the revision that it showed, or 0 for a lane that has none yet."""

    seen: _Revision
    reason: Annotated[str, Field(max_length=1000)] | None = None


class ConfirmedRollback(Confirmed):
    """A page's order to roll back."""

    to: _Revision


class _Order(Progress):
    """A change under way. It can take longer than a request may, and goes on if its page is closed."""

    def __init__(self, request: control.Message) -> None:
        self.doing = ""
        self.outcome = asyncio.create_task(asyncio.to_thread(self._carry_out, request))

    def step(self, text: str) -> None:
        self.doing = text

    def note(self, text: str) -> None:
        self.doing = text

    def _carry_out(self, request: control.Message) -> Record:
        try:
            with plain_errors():
                result = control.ask_or_do(request, lambda: offline_promotion.change(request, self), self)
        except LanewrightError as error:
            return {"refusal": _refusal(error)}
        lines = [*report.change_lines(result), *(f"warning: {each}" for each in result["warnings"])]
        return {"outcome": result["outcome"], "lines": lines}


class OrderRoutes:
    """The handlers that change something, and those that say beforehand what it would be."""

    def __init__(self) -> None:
        self._orders: dict[str, _Order] = {}

    def admin_routes(self) -> Iterator[tuple[str, str, Handler]]:
        yield "POST", f"{RUN}/cancel", self._cancel
        yield "GET", f"{RUN}/promotion", _preview(_promotion, "run")
        yield "POST", f"{RUN}/promote", self._promote
        yield "GET", "lanes/{lane}/way-back", _preview(_way_back, "lane")
        yield "POST", "lanes/{lane}/rollback", self._rollback
        yield "GET", "orders/{order}", self._follow

    async def _cancel(self, request: web.Request) -> web.Response:
        await read_body(request, Section)
        await asyncio.to_thread(_cancel, request.match_info["run"])
        return web.json_response({})

    async def _promote(self, request: web.Request) -> web.Response:
        asked = await read_body(request, Confirmed)
        run = await asyncio.to_thread(_canary, request.match_info["run"])
        return self._begin({"command": "promote", "lane": run.lane, "run": run.id, **asked.model_dump()})

    async def _rollback(self, request: web.Request) -> web.Response:
        asked = await read_body(request, ConfirmedRollback)
        return self._begin({"command": "rollback", "lane": request.match_info["lane"], **asked.model_dump()})

    def _begin(self, request: control.Message) -> web.Response:
        for old in [name for name, order in self._orders.items() if order.outcome.done()][:-_KEPT_ORDERS]:
            del self._orders[old]
        self._orders[name := secrets.token_hex(8)] = _Order(request)
        return web.json_response({"order": name})

    async def _follow(self, request: web.Request) -> web.Response:
        """Answer with the order's outcome, or after a second with its step."""
        if (order := self._orders.get(request.match_info["order"])) is None:
            raise LanewrightError("the server has restarted", remedy="the lane's history says whether it changed")
        await asyncio.wait([order.outcome], timeout=1)
        return web.json_response(order.outcome.result() if order.outcome.done() else {"step": order.doing})


def _cancel(part: str) -> None:
    with open_store(paths.home()) as store:
        run = store.find(part)
        if run["state"] != "running":
            raise LanewrightError(f"run {run['id']} has already ended")
        if not cancel.request(store.folder(run["id"])):
            raise LanewrightError(f"run {run['id']} cannot be cancelled from here", remedy="stop what started it")


def _canary(part: str) -> Run:
    with open_production() as store:
        return chosen_run(store, part)


def _preview(describe: Callable[[ProductionStore, str], Record], subject: str) -> Handler:
    def described(name: str) -> Record:
        with open_production() as store:
            found = describe(store, name)
        live = control.live()
        return found | {"served": bool(live and found["lane"] in live["lanes"])}

    async def answer(request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(described, request.match_info[subject]))

    return answer


def _promotion(store: ProductionStore, part: str) -> Record:
    run = chosen_run(store, part)
    current, cautions, refusal = store.current(run.lane), policy.cautions(run), None
    running = current and identity(current.described)
    try:
        if file := store.file(run.lane):
            proposal.check_same_file(run, file[0], None)
        policy.check_verdict(run, None)
    except LanewrightError as error:
        refusal = _refusal(error)
    if running == identity(run.described("candidate")):
        refusal = _refusal(LanewrightError(f"{run.lane} runs this already"))
    elif running and (moved := changes(identity(run.described("baseline")), running)):
        cautions.append(f"production is not this run's baseline; since then: {changes_text(moved)}")
    summary = summarise(run)
    trade = {"change": summary.change, "answer": summary.answer, "parts": [asdict(row) for row in summary.parts]}
    lane = {"lane": run.lane, "file": str(run.lane_file), "seen": current.number if current else 0}
    return lane | trade | {"cautions": cautions, "refusal": refusal}


def _way_back(store: ProductionStore, name: str) -> Record:
    current, target = proposal.rollback_target(store, name, None)
    record, file = current.run and store.runs.with_notes(current.run), store.file(name)
    lane = {"lane": name, "file": file and str(file[0]), "seen": current.number, "to": target.number}
    change = changes_text(changes(current.settings, target.settings)) or "the same settings"
    return lane | {"change": change, "gives_up": summarise(load_run(record)).answer if record else None}


def _refusal(error: LanewrightError) -> Record:
    """Word the policy's refusal for a page, where an override is a field and not an option."""
    message = str(error).replace(policy.OVERRIDE, "or give a reason to go ahead")
    return {"message": message, "overridable": policy.OVERRIDE in str(error)}
