"""The pages in Chromium, on scripted engines. tests/real/test_observatory.py has them on a real one."""

import os

import pytest
from playwright.sync_api import expect

from lanewright.psyche import runs
from lanewright.psyche.life import describe_minds
from lanewright.psyche.record import open_record
from tests.psyche.stage import Stall, usual_reply
from tests.support.workbench import wait_until
from tests.web.watching import Observatory, browser, button

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="console.log(1)"><script>console.log(2)</script>'
PHONE = {"width": 390, "height": 800}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_pair_is_watched_through_a_reload_and_a_lost_connection_and_stopped(bench, stage):
    stall_at = 2

    def script(asked):
        if (asked.epoch, asked.voice, asked.purpose) == (stall_at, "Anima", "turn"):
            return Stall(f"I stream {MARKUP}")
        return f"{usual_reply(asked)} {MARKUP}" if asked.voice == "Persona" and asked.purpose == "turn" else None

    stage.script = script
    site = Observatory(bench, "--url", stage.url)
    with browser() as page:
        page.goto(f"{site.url}#/psyches")
        page.get_by_label("A pair").check()
        button(page, "Start").click()

        expect(page.locator(".streaming p")).to_have_text([f"I stream {MARKUP}"] * 2)
        crossings = page.locator(".crossing").all_inner_texts()
        assert [("Ash hears Birch" in text, "Persona of Birch" in text) for text in crossings] == [(1, 1), (0, 0)]
        left, right = (page.locator(f".coming[data-life={life}]").bounding_box() for life in ("Ash", "Birch"))
        assert (left["y"], left["x"] + left["width"] < right["x"]) == (right["y"], True)
        page.get_by_label("An event").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(".waiting")).to_have_count(2)
        button(page, "storm").click()
        expect(page.locator(".waiting")).to_have_count(4)

        page.reload()
        expect(page.locator(".streaming p")).to_have_text([f"I stream {MARKUP}"] * 2)
        button(page, "Stop").click()
        expect(page.locator("#state")).to_have_text("stopped")
        wait_until(lambda: [asked.cancelled for asked in stage.asked(epoch=2, voice="Anima")] == [True, True])
        expect(page.locator(".epoch")).to_have_count(2)
        expect(page.locator(".dialogue")).to_contain_text("Resume goes on from the start of epoch 2")
        assert page.complaints == []

        stall_at = 5
        page.route("**/api/**", lambda route: route.abort())
        bench.start("psyche", "resume")
        expect(page.locator("#offline")).to_contain_text("The connection is lost")
        wait_until(lambda: len(stage.asked(epoch=5, voice="Anima")) == 2)
        page.unroute("**/api/**")
        expect(page.locator(".epoch")).to_have_count(10)
        expect(page.locator("#offline")).to_be_hidden()
        sources = page.locator("[data-life=Ash] .situation").evaluate_all("all => all.map(each => each.dataset.source)")
        assert sources == ["opening", "stimulus", "stimulus", "narrator", "narrator"]
        assert page.locator("[data-source=stimulus]").first.inner_text() == f"injected {MARKUP}"
        assert page.locator("main img, main script").count() == 0
        page.set_viewport_size(PHONE)
        assert fits(page)
        button(page, "Stop").click()  # a run that a command began
        expect(page.locator("#state")).to_have_text("stopped")
        assert bench.started[-1].wait(60) == 0
        assert all("ERR_FAILED" in complaint for complaint in page.complaints)
        assert all(url.startswith(site.url) for url in page.asked)


def test_minds_charts_and_search_work_by_keyboard_behind_a_key(bench, stage):
    said = {(1, "Ego", "turn"): "I notice the marmalade."}
    stage.script = lambda asked: said.get((asked.epoch, asked.voice, asked.purpose))
    run = bench.json("psyche", "run", "--url", stage.url, "--epochs", "16", "--budget-tokens", "600")
    stage.reports_cached = False
    unknown = bench.json("psyche", "run", "--url", stage.url, "--epochs", "2")
    site = Observatory(bench, env=os.environ | {"LANEWRIGHT_API_KEY": "a-key-for-inference"})
    with browser(viewport=PHONE) as page:
        page.goto(f"{site.url}#/psyches/{run['id']}")
        expect(page.get_by_label("Observatory key")).to_be_focused()
        page.keyboard.type("a-key-for-inference\n")
        expect(page.get_by_role("alert")).to_contain_text("An inference key does not open it.")
        page.get_by_label("Observatory key").fill(bench.run("observatory", "--show-key").stdout.strip())
        page.keyboard.press("Enter")

        warm, drift = (page.get_by_role("img", name=name) for name in ("Cache hits", "Change of identity"))
        expect(warm.locator(".dot")).to_have_count(16)
        assert warm.locator(".mark").count() >= 2
        expect(drift.locator(".band")).to_be_visible()
        assert drift.locator(".dot").count() >= 5
        page.get_by_role("radio", name="Shadow").focus()
        page.keyboard.press("ArrowRight")
        minds = page.locator(".panel", has=page.get_by_role("heading", name="Minds"))
        expect(minds).to_contain_text("temperature 0.5")
        with open_record(runs.find(run["id"])) as record:
            ego = describe_minds(record, "Ash")[1]
        expect(minds.locator(".identity")).to_have_text(ego["identity"])
        expect(minds.locator("li").first).to_have_text(ego["ledger"][0])
        for _ in ("the telemetry", "the search"):
            page.keyboard.press("Tab")
        page.keyboard.type("marmalade\n")
        expect(page.locator(".hits li").first).to_have_text("epoch 1 Ash, Ego: I notice the marmalade.")
        with page.expect_download() as download:
            button(page, "Markdown").press("Enter")
        assert "I notice the marmalade." in download.value.path().read_text()
        assert fits(page)

        page.goto(f"{site.url}#/psyches/{unknown['id']}")
        expect(page.locator(".warning")).to_contain_text("--enable-prompt-tokens-details")
        expect(page.locator(".tiles")).to_contain_text("cache hitsunknown")
        assert page.locator(".chart").count() == 0
        assert page.complaints == []
