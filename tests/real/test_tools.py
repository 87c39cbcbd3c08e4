"""Tool calls and images on real engines."""

import pytest

from lanewright.checks.plan import Plan
from lanewright.checks.tools import asking
from lanewright.checks.tools.cases import AUTO, REQUIRED
from lanewright.checks.tools.check import ToolCallsCheck
from lanewright.checks.tools.routes import ROUTES
from lanewright.compare.loop import compare
from lanewright.progress import Progress
from lanewright.servers.url import endpoint_at
from tests.support import vision_model
from tests.support.cpu_vllm import ON_A_CPU
from tests.support.workbench import ROOT, SMALL_MODEL, named

slow, long = pytest.mark.slow, pytest.mark.long

BY_EXAMPLE = ROOT / "tests" / "fixtures" / "tool-calls.jinja"
LISTED = ROOT / "tests" / "fixtures" / "tool-calls-listed.jinja"


def llamacpp(bench, model=SMALL_MODEL, args=(), **knobs):
    knobs = {"max_context": 1024, "max_sequences": 1, **knobs}
    return bench.lane(engine="llama.cpp", model=model, knobs=knobs, args=list(args), twin={"device": "cpu"})


def compared(bench, lane, *changes):
    """Compare tool calls alone. The other checks of a canary would take longer than this one."""
    with bench.serving(lane) as first, bench.serving(lane, *changes) as second:
        sides = [endpoint_at(url, None, None, None, 600) for url in (first, second)]
        return compare(*sides, [[ToolCallsCheck()]], Plan(), Progress()).check("tool_calls")


def assert_works(check, *cases):
    works = check["summary"].partition("; not tried")[0]
    assert check["verdict"] == "pass", check
    assert [name for name in (*cases, *(route.path for route in ROUTES)) if name not in works] == []


@slow
def test_a_forced_call_is_parsed_on_every_route(bench, monkeypatch):
    monkeypatch.setattr(asking, "CASES", (REQUIRED,))  # all of them take a CPU over a minute

    found = compared(bench, llamacpp(bench, chat_template_file=str(BY_EXAMPLE)))

    assert_works(vars(found), "required choice")


@slow
@long
def test_a_small_model_makes_calls_on_every_route_and_near_the_full_context(bench):
    lane = llamacpp(bench, max_context=512, chat_template_file=str(BY_EXAMPLE))

    checks = named(bench.json("bench", "tool_calls_deep", lane)["checks"])

    assert_works(checks["tool_calls"], "required choice", "nested non-ASCII arguments")
    assert_works(checks["tool_calls_deep"])


@slow
def test_a_parser_that_takes_no_calls_out_of_the_text_fails(bench):
    found = compared(bench, llamacpp(bench, chat_template_file=str(BY_EXAMPLE)), "--skip-chat-parsing")

    assert found.verdict == "fail"
    assert "choice on /v1/chat/completions: a call is left in the text, unparsed" in found.summary


@slow
@long
def test_a_model_that_was_trained_on_tools_calls_them_unforced(bench, monkeypatch):
    monkeypatch.setattr(asking, "CASES", (AUTO,))
    lane = llamacpp(bench, "HuggingFaceTB/SmolLM2-1.7B-Instruct", chat_template_file=str(LISTED))

    assert_works(vars(compared(bench, lane)), "auto choice")


@slow
@long
def test_a_vision_model_names_a_colour_only_with_its_projector(bench):
    model, projector = map(str, vision_model.files())

    seeing = bench.json("bench", "vision", llamacpp(bench, model, ["--mmproj", projector]))
    blind = bench.json("bench", "vision", llamacpp(bench, model))

    assert (seeing["verdict"], named(blind["checks"])["vision"]["verdict"]) == ("pass", "skipped")


@pytest.mark.vllm
def test_on_vllm_the_wrong_parser_fails(bench):
    build = {"executable": str(ROOT / ".venv-vllm" / "bin" / "python")}
    args = ["--enforce-eager", "--chat-template", str(BY_EXAMPLE), "--enable-auto-tool-choice"]
    fields = {"knobs": {"max_context": 1024}, "args": [*args, "--tool-call-parser", "hermes"]}
    lane = bench.lane(engine="vllm", model=SMALL_MODEL, build=build, env=ON_A_CPU, **fields)

    found = compared(bench, lane, "--tool-call-parser=pythonic")

    assert found.verdict == "fail"
    assert "auto choice on /v1/chat/completions: a call is left in the text, unparsed" in found.summary
