import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lanewright.compare.report.html import html
from lanewright.compare.report.markdown import markdown
from lanewright.compare.run import load_run
from tests.support.workbench import named

MARKUP = '</pre><script>document.title="run"</script><img src=x> | **b** [l](http://x.test) `c` @you &lt; $x$'
SAMPLE_SIDES = ("baseline", "candidate", "author")
OWN_TAGS = {
    "h2",
    "p",
    "br",
    "code",
    "blockquote",
    "details",
    "summary",
    "strong",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}
LOAD = ["--concurrency", "1,2", "--requests", "4"]


@pytest.fixture
def run(bench):
    """A run with every kind of chart, and markup in its change."""
    return bench.canary(bench.scripted_lane(), f"env.NOTE={MARKUP}", options=LOAD)


def test_markdown_leads_with_the_verdict_and_keeps_markup_as_text(bench, run):
    text = bench.run("report", "last", "--markdown").stdout

    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert text.startswith("## PASS: chat, env.NOTE")
    assert MARKUP in "".join(child.content for child in tokens[1].children).replace("\u2060", "")
    assert {child.content for child in inline if not child.type.startswith(("text", "strong"))} <= {"<br>", run["id"]}
    assert "@you" not in text
    assert named(run["checks"])["typical_turn"]["summary"] in [token.content.replace("\\", "") for token in tokens]


PIECES = [MARKUP, "\n\n# h\n", "\n---\n", "\\", "```", "<!--", "{{7*7}}", "![i](x)", "\r", "\u2028", "    ", "- "]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(PIECES), max_size=4).map("".join))
@example("")
def test_whatever_a_model_writes_stays_text(text):
    said = dict.fromkeys(("summary", "evidence", "remedy", "text", "source", "prompt", "label", "name", "digest"), text)
    sides = {side: said | {"build": said, "model": said, "argv": [text], "faults": []} for side in SAMPLE_SIDES}
    run = {
        **dict.fromkeys(("timing", "error")),
        **{name: [] for name in ("changes", "proofs", "gains")},
        **{"id": "1", "kind": "adapter", "lane": "chat", "started": "", "verdict": "fail", "frozen": said},
        **{"warnings": [text], "checks": [said | {"verdict": "fail", "estimate": None}], **sides},
        **{"matches": [said | {"words": 8, "sample": 0}], "side_by_side": [said | sides]},
    }

    page, comment = html(load_run(run), []), MarkdownIt("commonmark").enable("table").render(markdown(load_run(run)))

    assert not re.search(r"<(script|img|!--)", page)
    assert set(re.findall(r"<([^\s/>]+)", comment)) <= OWN_TAGS


def test_a_run_without_a_verdict_has_a_report(bench):
    bench.run("canary", bench.scripted_lane("crashes"))

    page = (bench.folder / bench.run("report", "last").stdout.strip()).read_text()

    assert "<b>ERROR</b>" in page
    assert "tensor table is inconsistent" in page
    assert "tensor table is inconsistent" in bench.json("report", "last", "--markdown")["markdown"]


@pytest.fixture
def site(bench):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=bench.folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_the_page_needs_nothing_else_draws_its_charts_and_keeps_markup_as_text(bench, run, site):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "this test needs Chromium on the PATH"
    died = bench.canary(bench.scripted_lane(), "env.FAULT=crashes", f"env.SAY=error: {MARKUP}")
    for each in (run, died):
        assert json.loads(bench.run("report", each["id"], "--out", f"{each['id']}.html", "--json").stdout)["path"]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 390, "height": 800})
        asked, complaints = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(f"{site}/{run['id']}.html")

        assert page.inner_text("body").startswith(f"PASS\nchat: env.NOTE unset → {MARKUP}")
        assert page.locator("script, img, a").count() == 0
        charts = page.locator("figure svg").all()
        assert len(charts) == 7  # the intervals, recall, two of speed and three of load
        assert all(chart.bounding_box()["height"] > 60 for chart in charts)
        assert "margin" in charts[0].text_content()
        assert "a repeated prompt had" in page.text_content("#proofs")
        assert page.locator("#history tr").count() == 2
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.goto(f"{site}/{died['id']}.html")
        assert any(MARKUP in quoted for quoted in page.locator("#details pre").all_inner_texts())
        assert page.locator("script, img, a").count() == 0
        assert page.title().startswith("FAIL")
        assert (len(asked), complaints) == (2, [])
