from lanewright import paths
from lanewright.store.runs import open_store
from lanewright.web.starter import MAX_STARTED
from tests.production.rig import Rig
from tests.psyche.stage import Refuse, Stall
from tests.support.workbench import wait_until
from tests.web.watching import Observatory

KEY = "a-key-for-the-observatory"


def test_a_run_is_one_run_to_the_page_and_to_the_commands(bench, stage):
    stage.script = lambda asked: Stall() if (asked.epoch, asked.voice) == (2, "Anima") else None
    site = Observatory(bench, "--url", stage.url)

    run = site.api("psyches", {"pair": True, "names": ["Wren", "Yew"], "opening": "The ice gives way."})["id"]

    assert site.state(run) == "running"  # at once, though its process is still starting
    wait_until(lambda: [each.get("saying") for each in site.api(f"psyches/{run}")["live"].values()] == [Stall.text] * 2)
    seen = site.api(f"psyches/{run}")
    assert [(event["life"], event["situation"]["text"]) for event in seen["events"]] == [
        ("Wren", "The ice gives way."),
        ("Yew", "The ice gives way."),
    ]
    assert "running already" in site.api(f"psyches/{run}/resume", {}, 400)
    assert bench.json("psyche", "stop", run)["id"] == run
    later = site.api(f"psyches/{run}?after={seen['events'][-1]['id']}&seen={seen['seen']}")
    assert (later["run"]["state"], later["live"], later["events"]) == ("stopped", {}, [])
    assert site.api(f"psyches/{run}/earlier?before=2")["events"] == seen["events"][:1]

    stage.script = lambda asked: Refuse(400, "no more") if asked.epoch == 3 else None
    site.api(f"psyches/{run}/inject", {"text": "storm", "life": "yew"})
    site.api(f"psyches/{run}/resume", {})
    wait_until(lambda: site.state(run) == "stopped")
    ended = site.api(f"psyches/{run}")
    assert ended["run"]["epochs"] == 2
    assert "no more" in ended["run"]["cause"]
    assert [event["situation"]["source"] for event in ended["events"][2:]] == ["narrator", "stimulus"]
    assert ended["events"][-1]["situation"]["text"] == "storm"
    assert site.end() == ""


def test_only_a_few_run_at_once_and_they_stop_with_the_observatory(bench, stage):
    stage.script = lambda asked: Stall()
    site = Observatory(bench, "--url", stage.url)
    for _ in range(MAX_STARTED):
        site.api("psyches", {})

    assert "Stop one" in site.api("psyches", {}, 400)
    assert stage.stalled.wait(60)
    assert site.end() == ""
    assert bench.survivors() == []
    assert [(run["state"], run["cause"]) for run in bench.json("psyche", "list")["runs"]] == [("stopped", None)] * 3


def test_data_needs_the_key_and_other_sites_are_kept_out(bench, stage):
    (bench.folder / "keys").write_text(KEY)
    site, keyed = Observatory(bench, "--api-key-file", "keys"), {"Authorization": f"Bearer {KEY}"}

    status, headers, _ = site.send("/observatory/")
    assert (status, "script-src 'self'" in headers["Content-Security-Policy"]) == (200, True)
    assert site.send("/")[1]["Location"] == "/observatory/"
    assert site.send("/observatory/access")[2] == '{"admitted": false, "administers": false}'
    assert site.send("/observatory/access", **keyed)[2] == '{"admitted": true, "administers": true}'
    for path in ("lanes", "runs", "runs/1/report", "psyches", "psyches/1", "psyches/1/export"):
        site.api(path, status=401)
    site.api("psyches", {}, 401)
    site.api("psyches", {}, 403, Origin="http://elsewhere.example", **keyed)
    assert site.send("/observatory/", Host="rebound.example")[0] == 403
    assert site.api("psyches", **keyed)["runs"] == []


def test_the_page_cannot_name_a_file_or_a_server_and_bad_requests_get_a_message(bench, stage):
    site, lane = Observatory(bench), str(bench.folder / bench.scripted_lane())

    for body, said in (
        ({"lane": stage.url}, "There is no lane"),
        ({"lane": lane}, "There is no lane"),
        ({"past": lane}, "Past cannot be"),
        ({"url": stage.url}, "Unknown key 'url'"),
        ({"names": ["../up"]}, "is not a name"),
        ({"epochs": 0}, "Epochs cannot be 0"),
        ({"opening": "x" * 501}, "501 characters"),
        ({"share_archives": True}, "nobody to share"),
        (b"[" * 10_000, "not a whole JSON object"),
        (b" " * 20_000, "at most 16 KiB"),
    ):
        assert said in site.api("psyches", body, 400)
    assert "must be JSON" in site.api("psyches", b"{}", 400, **{"Content-Type": "text/plain"})
    assert "There is no such run" in site.api("psyches/abc", status=400)
    assert "not an event's number" in site.api("psyches/abc?after=-1", status=400)
    assert (site.api("psyches")["runs"], stage.requests) == ([], [])


def test_a_running_canary_shows_its_step(bench):
    site = Observatory(bench)
    canary = bench.start("canary", bench.scripted_lane(), "--quick")
    steps = set()

    def watched():
        steps.update(run["progress"]["step"] for run in site.api("runs")["runs"] if "progress" in run)
        return canary.poll() is not None

    wait_until(watched, 300)

    [run] = site.api("runs")["runs"]
    assert (run["outcome"], run["change"], run.get("progress")) == ("pass", "against itself", None)
    assert len(steps - {None}) >= 2
    with open_store(paths.home()) as store:
        assert "step" not in store.find(run["id"])["logs"]


def test_serve_has_the_same_pages_and_offers_its_lanes(bench):
    rig = Rig(bench)
    rig.lane()
    rig.serve()
    try:
        rig.json("park", rig.run("threads=2"), "--reason", "not yet")

        found = rig.request("/observatory/api/lanes")[1]
        [lane] = found["lanes"]
        assert (lane["lane"], lane["state"], lane["revision"]) == ("chat", "ready", 1)
        assert ("threads", "proven") in [(proof["knob"], proof["status"]) for proof in lane["proofs"]]
        assert [entry["action"] for entry in lane["history"]] == ["declare"]
        assert [(entry["change"], entry["reason"]) for entry in found["parked"]] == [("threads 1 → 2", "not yet")]
        offered = rig.request("/observatory/api/psyches/offer")[1]["lanes"]
        assert offered == [{"name": name, "problem": None} for name in ("chat", "a small local lane")]
    finally:
        rig.end()


def test_served_lanes_that_cannot_hold_a_psyche_are_offered_with_the_reason_and_refused(bench):
    rig = Rig(bench)
    rig.serve(rig.lane("vectors", "env: {FAULT: embeds}\n"), rig.lane("tiny", "    max_context: 512\n"))

    def problems():
        return {lane["name"]: lane["problem"] for lane in rig.request("/observatory/api/psyches/offer")[1]["lanes"]}

    try:
        wait_until(lambda: [lane["state"] for lane in rig.json("status")["lanes"]] == ["ready"] * 2, 300)
        found = problems()
        assert found["vectors"] == "It serves embeddings, and writes no text."
        assert found["tiny"].endswith("the lane has 512. Use a lane with more context.")
        rig.json("stop", "tiny")
        assert problems()["tiny"].startswith("Its state is stopped.")
        assert (
            rig.request("/observatory/api/psyches", {"lane": "vectors"}, {"Content-Type": "application/json"})[0] == 400
        )
        assert rig.json("psyche", "list")["runs"] == []
    finally:
        rig.end()
