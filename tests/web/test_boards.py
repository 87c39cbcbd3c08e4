"""The Runs and Lanes pages in Chromium, at a phone's width, on scripted engines."""

import re

import pytest
from playwright.sync_api import expect

from lanewright import paths
from lanewright.store.runs import open_store
from tests.production.rig import Rig
from tests.web.watching import Observatory, browser, button

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="console.log(1)"><script>console.log(2)</script>'
SECRET = "hf_0123456789abcdefghijklmnop"
PHONE = {"width": 390, "height": 800}
STICKING_OUT = """[...document.querySelectorAll("main *, dialog *")].filter((each) =>
    each.checkVisibility() && !each.closest("thead") && each.getBoundingClientRect().right > 390)
    .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def shared_page():
    with browser(viewport=PHONE) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.complaints.clear()
    yield shared_page
    shared_page.unroute_all(behavior="ignoreErrors")
    shared_page.goto("about:blank")


def press(page, name):
    """By keyboard, since a second click at the same place on another control is taken for half a double click."""
    button(page, name).press("Enter")


def finding(page, name):
    return page.locator(".findings > div", has=page.get_by_role("term").filter(has_text=re.compile(f"^{name}$")))


def check(name, verdict, estimate):
    loss = {"estimate": estimate, "low": estimate - 0.1, "high": estimate + 0.1, "margin": 0.2}
    return {"name": name, "verdict": verdict, "summary": f"{name} {MARKUP}", **loss}


def test_the_list_says_why_and_the_charts_name_runs_as_it_does(bench, page):
    site = Observatory(bench)
    page.goto(site.url)
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    expect(page.locator("main")).to_contain_text("lanewright demo")
    gate = {"gate": {"confidence": 0.95}}
    with open_store(paths.home()) as store:
        for record in (
            {"verdict": "pass", "checks": [check("decode", "pass", 0)]},
            {"verdict": "measured", "kind": "bench"},  # it has no loss, and so no place in the charts
            {"verdict": "fail", "checks": [check("decode", "fail", 0.5), check("prefill", "pass", 0)]},
        ):
            with store.recording("chat", gate | record) as run:
                pass

    rows = page.get_by_role("list", name="Ended runs").get_by_role("listitem")
    expect(rows).to_contain_text(["Fails on decode.", "bench", "Speed within 20%."])
    colours = rows.locator(".pill").evaluate_all("all => all.map(pill => getComputedStyle(pill).color)")
    failed, _, passed = rows.locator(".id b").all_inner_texts()
    assert len(set(colours)) == 3
    for name in ("decode", "prefill"):
        labels = page.get_by_role("img", name=re.compile(f"^{name}")).locator("text[text-anchor=middle]")
        assert labels.all_text_contents() == [passed, failed]
    assert (page.evaluate(STICKING_OUT), "null" in page.inner_text("main")) == ([], False)

    rows.first.get_by_role("link").click()
    expect(page.frame_locator("iframe").locator("body")).to_contain_text(f"Run {run.id}")
    assert (page.locator("main img, main script").count(), page.complaints) == (0, [])


def test_open_questions_come_first_and_nothing_looks_live_while_the_server_is_down(bench, page):
    site = Observatory(bench)
    checks = [check("prefill", "pass", 0), check("decode", "inconclusive", 0.2)]
    record = {"checks": checks, "schedule": "turns", "_expected": [1e5, 1e6], "_limit": 1e7}
    with open_store(paths.home()) as store, store.recording("chat", record) as run:
        run.say(f"waiting for {MARKUP}")
        page.goto(site.url)
        expect(page.locator(".running .step")).to_have_text(f"waiting for {MARKUP}")
        expect(page.locator(".clock")).to_have_text(re.compile(r"so far · about 277.\d h left · stops within 2777"))
        expect(page.locator(".running dt").first).to_have_text("decode")
        assert page.evaluate(STICKING_OUT) == []

        site.end()
        expect(page.locator("#offline")).to_contain_text("Nothing here is newer than")
        before = page.locator(".running header .pill").evaluate("pill => getComputedStyle(pill, '::before').content")
        assert (before, page.locator(".step, .clock, main button").filter(visible=True).count()) == ('"was "', 0)
        page.get_by_role("link", name="Psyches").click()
        expect(page.locator("main")).to_be_empty()


def test_cancel_ends_the_canary_and_its_engines_after_a_confirmation(bench, page):
    canary = bench.start("canary", bench.scripted_lane("stalls"), "--only", "speed")
    page.goto(Observatory(bench).url)
    expect(page.locator(".running .step")).to_contain_text("round 1")
    expect(page.locator(".clock")).to_contain_text("stops within")

    press(page, "Cancel…")
    expect(button(page, "Go back")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not any(url.endswith("/cancel") for url in page.asked)
    press(page, "Cancel…")
    press(page, "Cancel the run")

    expect(page.locator("li.run")).to_contain_text("Interrupted before a verdict.")
    assert (canary.wait(120), page.complaints) == (130, [])


@pytest.fixture
def rig(bench, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(bench.folder / "cache"))
    made = Rig(bench)
    yield made
    made.close()


def test_a_change_is_promoted_watched_and_rolled_back(rig, page):
    file = rig.lane(more=f"args: [--hf-token, {SECRET}]\n")
    rig.serve()
    rig.json("park", rig.run("threads=3", verdict="fail"), "--reason", MARKUP)
    rig.run("threads=2")
    page.goto(f"http://127.0.0.1:{rig.port}")

    press(page, "Promote…")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Promote to chat: threads 1 → 2?")
    expect(dialog).to_contain_text("was made with --quick")
    assert page.evaluate(STICKING_OUT) == []
    button(page, "Promote").evaluate("button => { button.click(); button.click(); }")
    expect(dialog).to_contain_text("revision 1 → 2")
    assert sum(url.endswith("/promote") for url in page.asked) == 1
    press(page, "Close")

    expect(page.get_by_role("region", name="History of chat")).to_contain_text("threads 1 → 2")
    expect(page.get_by_role("region", name="Parked changes")).to_contain_text(MARKUP)
    expect(finding(page, "drift").locator(".pill")).to_have_text("none")
    expect(finding(page, "traffic")).to_contain_text("serve --record")
    page.get_by_text("Engine's log").press("Enter")
    expect(page.get_by_role("log")).to_contain_text("n_threads = 2")
    assert "--hf-token" in page.get_by_role("log").inner_text() and SECRET not in page.content()
    page.get_by_text("Settings (").press("Enter")
    expect(page.get_by_role("region", name="Proofs of chat")).to_contain_text("threadsproven")
    assert page.locator("td:has(.evidence) > div").first.bounding_box()["width"] > 200
    assert page.evaluate(STICKING_OUT) == []
    promoted = file.read_text()
    file.write_text(promoted.replace("threads: 2", "threads: 4"))
    expect(finding(page, "drift")).to_contain_text("threads: declared 4, promoted 2, running 2")
    file.write_text(promoted)

    press(page, "Roll back…")
    expect(dialog).to_contain_text("threads 2 → 1")
    rig.json("promote", rig.run("threads=5"))  # from a terminal, while the dialog is open
    press(page, "Roll back")
    expect(dialog.get_by_role("alert")).to_contain_text("changed to revision 3")
    press(page, "Go back")
    expect(dialog).to_have_count(0)
    expect(page.get_by_role("region", name="History of chat")).to_contain_text("threads 2 → 5")
    press(page, "Roll back…")
    page.get_by_label("Reason").fill("too hot")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("revision 3 → 2")
    assert (rig.status()["revision"], rig.json("history", "chat")["history"][-1]["revision"]) == (2, 2)
    assert (page.locator("main img, main script").count(), page.complaints) == (0, [])


def test_a_run_that_failed_is_promoted_only_from_its_report_and_with_a_reason(rig, page):
    rig.lane()
    rig.run("threads=2", verdict="fail")
    site = Observatory(rig.bench)
    page.goto(site.url)
    expect(page.locator("li.run")).to_contain_text("Fails on turn")
    assert page.locator("main button").count() == 0

    page.get_by_role("link", name="chat: threads").press("Enter")
    press(page, "Promote…")
    dialog, reason = page.get_by_role("dialog"), page.get_by_label("Reason to go ahead")
    expect(dialog).to_contain_text("is not running this lane")
    assert reason.evaluate("input => input.validity.valueMissing")
    reason.fill(MARKUP)
    press(page, "Promote anyway")

    expect(dialog).to_contain_text(f"override  {MARKUP}")
    assert (rig.history()[-1], page.complaints) == (("promote", "done", 2), [])
    site.end()


def test_probation_and_traffic_are_shown_and_a_watcher_gets_no_controls(rig, page):
    rig.lane()
    rig.json("promote", rig.run("threads=2"))
    site = Observatory(rig.bench)
    found, day = site.api("lanes"), "2026-01-01T12:00:00+00:00"
    found["lanes"][0] |= {
        "probation": {"state": "rolled_back", "revision": 2, "since": day, "summary": MARKUP},
        "traffic": {"recording": True, "requests": 1, "bytes": 3 << 20, "oldest": day, "newest": day},
    }
    page.route("**/api/lanes", lambda route: route.fulfill(json=found))
    page.goto(f"{site.url}#/lanes")
    expect(finding(page, "probation")).to_contain_text(f"rolled back {MARKUP}of revision 2, begun ")
    expect(finding(page, "traffic")).to_contain_text("recording 1 request, 3 MiB, from ")
    assert page.locator("main button, .log").count() == 2

    page.route("**/access", lambda route: route.fulfill(json={"admitted": True, "administers": False}))
    page.reload()
    expect(finding(page, "probation")).to_be_visible()
    assert page.locator("main button, .log").count() == 0
    site.end()
