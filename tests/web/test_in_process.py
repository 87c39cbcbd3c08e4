"""The routes' own work, with no server and no process of a psyche."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.psyche import runs
from lanewright.psyche.cast import read_cast
from lanewright.psyche.create import create_run
from lanewright.psyche.place import Place
from lanewright.psyche.record import open_record
from lanewright.web.psyches import Injection, PsycheRoutes, RunWatcher
from lanewright.web.starter import StartChoices, Starter, StartRequest
from lanewright.web.wording import for_page
from tests.psyche.test_fuzz import VALUES, fuzzed, section


@pytest.fixture
def folder():
    cast, _ = read_cast(None, order=["Persona"])
    return create_run(cast, ["Ash"], Place(url="unused"), Progress(), shared=False, pasts={})


@pytest.fixture
def post(folder, stage, monkeypatch):
    monkeypatch.setattr(Starter, "_spawn", lambda *_: None)
    stage.models[0]["max_model_len"] = 2048
    routes = PsycheRoutes(Starter(StartChoices(place=Place(url=stage.url)), ()), RunWatcher()).routes()
    handlers = {path.rpartition("/")[2]: handler for method, path, handler in routes if method == "POST"}

    def send(route, body):
        raw = json.dumps(body).encode()
        request = SimpleNamespace(content_type="application/json", content_length=len(raw))
        request.match_info, request.read = {"run": folder.name}, lambda: asyncio.sleep(0, raw)
        return json.loads(asyncio.run(handlers[route](request)).text)

    return send


def test_start_fits_a_long_memory_to_the_lane(post):
    with open_record(runs.find(post("psyches", {})["id"])) as run:
        assert {mind.budget_tokens for mind in run.cast.minds} == {1100}


def test_a_server_that_is_down_leaves_no_run(post, stage):
    before = runs.folders()
    stage.models.clear()

    with pytest.raises(LanewrightError, match="does not list any model"):
        post("psyches", {})
    assert runs.folders() == before


@pytest.mark.parametrize(
    ("terminal", "page"),
    [
        (
            "names.1: the name 'World' is taken; choose another",
            "Second name: the name 'World' is taken. Choose another.",
        ),
        ("--api-key-env: that variable is not set", "That variable is not set."),
        (
            "--lane: 'chat' is not a lane file, and `serve` is not running; check the path",
            "The lane 'chat' is not being served. Start it with “lanewright serve”.",
        ),
        ("chat: it stalled; raise --timeout, or see whether it is stuck", "chat: it stalled. See whether it is stuck."),
        (
            '/v1/models answered 503: {"error": {"code": 503, "message": "Loading \\"x\\""}}; try again',
            'The server answered 503: “Loading "x"”. Try again.',
        ),
        (
            '/v1/x answered 500: {"error": {"message": "cut sho; try again',
            "The server answered 500: “cut sho”. Try again.",
        ),
        ("/v1/x answered 502: <html><h1>Bad&nbsp;Gateway</h1></html>", "The server answered 502."),
    ],
)
def test_errors_are_reworded_for_a_page(terminal, page):
    assert for_page(terminal) == page


@fuzzed(40)
@example(("psyches", {"\ud800": 1}))
@given(
    st.tuples(st.just("psyches"), section(StartRequest.model_fields))
    | st.tuples(st.just("inject"), section(Injection.model_fields))
    | st.tuples(st.sampled_from(["psyches", "inject", "resume", "withdraw"]), VALUES)
)
def test_any_body_is_taken_or_refused_in_plain_words(post, asked):
    try:
        assert post(*asked).keys() <= {"id", "queued"}
    except LanewrightError as error:
        assert 0 < len(str(error)) < 400


async def test_a_living_runs_record_is_opened_once_and_let_go_when_it_stops(folder, monkeypatch):
    opened, watcher = [], RunWatcher()
    monkeypatch.setattr(runs, "open_record", lambda each: opened.append(each) or open_record(each))

    with open_record(folder) as run, runs.held(run, None):
        before = await watcher.look(run.id, None)
        run.inject("A coin drops.", None, None)
        after = await watcher.look(run.id, None)
    stopped = await watcher.look(run.id, None)

    assert (len(before["run"]["waiting"]), len(after["run"]["waiting"]), len(opened)) == (0, 1, 1)
    assert stopped["run"]["state"] == "stopped"
    assert not (folder / "life.sqlite-wal").exists()
    await watcher.close()
