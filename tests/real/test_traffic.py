"""The official clients talk through the gateway, and canaries replay the recording on a real llama.cpp."""

import json
from itertools import product

import anthropic
import openai
import pytest

from lanewright.checks.plan import Plan
from lanewright.compare.canary import run_canary
from lanewright.config.load import load_lane
from lanewright.paths import home
from lanewright.progress import Progress
from lanewright.store.runs import open_store
from lanewright.workloads.replay import read_workload
from tests.production.conftest import rig as rig
from tests.support.workbench import ROOT, SMALL_MODEL, verdicts

pytestmark = pytest.mark.slow

TEMPLATE = (ROOT / "tests" / "fixtures" / "tool-calls-brief.jinja").read_text()
# A common slip in a template: a client's system prompt takes the place of the tools'. No built-in probe sends both.
EDITED = TEMPLATE.replace("if tools and", 'if tools and messages[0].role != "system" and')
HARMLESS, HARMFUL = "max_batch_tokens=256", "chat_template_file=edited.jinja"
OPTIONS = {"model": "chat", "max_tokens": 40, "extra_body": {"temperature": 0}}


def schema_of(ports):
    properties = {"port": {"type": "string", "enum": sorted(ports)}}
    return {"type": "object", "properties": properties, "required": ["port"], "additionalProperties": False}


def call_by_openai(url, schema, system, question):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        reply = client.chat.completions.create(
            messages=[{"role": "system", "content": system}, {"role": "user", "content": question}],
            tools=[{"type": "function", "function": {"name": "get_tide", "parameters": schema}}],
            tool_choice="required",
            parallel_tool_calls=False,
            **OPTIONS,
        )
    return json.loads(reply.choices[0].message.tool_calls[0].function.arguments)


def call_by_anthropic(url, schema, system, question):
    asked = {
        "system": system,
        "messages": [{"role": "user", "content": question}],
        "tools": [{"name": "get_tide", "input_schema": schema}],
        "tool_choice": {"type": "any"},
    }
    with (
        anthropic.Anthropic(base_url=url, api_key="none") as client,
        client.messages.stream(**asked, **OPTIONS) as stream,
    ):
        return stream.get_final_message().content[-1].input


def record(rig, ports, questions):
    (rig.folder / "chat.jinja").write_text(TEMPLATE)
    (rig.folder / "edited.jinja").write_text(EDITED)
    knobs = {"max_context": 512, "max_sequences": 1, "chat_template_file": "chat.jinja"}
    gate = {"depth": 128, "slowdown": 9, "recall_drop": 0.5}  # a shared test machine's noise must not decide a verdict
    rig.bench.lane("chat.yaml", engine="llama.cpp", model=SMALL_MODEL, knobs=knobs, twin={"device": "cpu"}, gate=gate)
    rig.serve("chat.yaml", "--record")
    for port, question, call in product(ports, questions, (call_by_openai, call_by_anthropic)):
        url, system = f"http://127.0.0.1:{rig.port}", f"The user is in {port}."
        assert call(url, schema_of(ports), system, question) == {"port": port}
    rig.end()


def assert_no_text_is_stored():
    with open_store(home()) as store:
        for run in store.recent(10):
            kept = json.dumps([run, store.samples(run["id"]), [store.log(run["id"], name) for name in run["logs"]]])
            assert [words for words in ("The user is in", "my boat") if words in kept] == []


def test_a_recording_passes_a_harmless_change_and_fails_a_context_too_short_for_it(rig):
    record(rig, ["Dover"], ["The sea is calm. " * 40 + "Call get_tide for my boat."])
    file, plan = (
        rig.folder / "chat.yaml",
        Plan(workload=read_workload("recorded", "chat"), checks=("workload_replies",)),
    )

    harmless, harmful = (
        run_canary(load_lane(file), load_lane(file, [change]), Progress(), plan)
        for change in (HARMLESS, "max_context=256")
    )

    assert (harmless.verdict, harmless.replay.same_calls) == ("pass", 2)
    assert "answers 400 to recorded request 1, which the baseline serves" in harmful.deciding[0].summary
    assert_no_text_is_stored()


@pytest.mark.long
def test_a_whole_canary_fails_a_template_only_on_the_recording(rig):
    record(rig, ["Dover", "Bergen"], ["Call get_tide for my boat.", "Call get_tide for my boat today."])
    recorded = ["--workload", "recorded"]

    harmless = rig.bench.canary("chat.yaml", HARMLESS, options=recorded)
    unseen, seen = (rig.bench.canary("chat.yaml", HARMFUL, options=options) for options in ([], recorded))

    assert [run["verdict"] for run in (harmless, unseen, seen)] == ["pass", "pass", "fail"]
    assert {verdicts(harmless)[f"workload_{name}"] for name in ("replies", "calls", "fidelity", "speed")} == {"pass"}
    assert [name for name, verdict in verdicts(seen).items() if verdict == "fail"] == ["workload_replies"]
    assert_no_text_is_stored()
