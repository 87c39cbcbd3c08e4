"""Mixing two lanes, choosing builds, judging a run and writing the reproduction, with no engine."""

from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from lanewright.checks.plan import Plan
from lanewright.checks.result import UNKNOWN, Result
from lanewright.compare.run import Run
from lanewright.compare.targets import side_of
from lanewright.config.document import Document
from lanewright.config.load import lane_of
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.search.bisect import builds
from lanewright.search.bisect.failure import Failure
from lanewright.search.bisect.mixtures import as_text, differences, mixed, with_absolute_paths
from lanewright.search.bisect.reproduction import reproduction
from lanewright.search.bisect.trials import Trial
from lanewright.servers.launch.prepare import expected_launch
from lanewright.servers.proofs import Proof
from lanewright.workloads.material import Material


def lane(folder=Path("/lanes"), **fields):
    data = {"name": "chat", "engine": "llama.cpp", "model": "org/model", **fields}
    return lane_of(Document(data), folder / "lane.yaml")


def launch(of):
    return expected_launch(of)[0]


def changes(good, bad):
    return differences(launch(good), launch(bad))


GOOD = {
    "knobs": {"threads": "2", "max_context": "2048"},
    "args": ["--temp", "0.5", "--special", "-s", "1"],
    "env": {"A": "1", "B": "2"},
    "build": {"container": {"image": "llama:1", "options": ["--ipc", "host"]}},
}
BAD = {
    "model": "org/other",
    "knobs": {"threads": "4", "flash_attention": "true"},
    "args": ["--seed=2", "--temperature", "0.5", "--ignore-eos", "--top-k", "3"],
    "env": {"A": "3", "C": "4"},
    "build": {"container": {"image": "llama:2", "network": "host"}},
}


def test_each_change_is_written_as_a_canary_takes_it():
    bad = lane(**BAD)

    assert {as_text(change, bad) for change in changes(lane(**GOOD), bad)} == {
        *("model=org/other", "threads=4", "max_context=", "flash_attention=true"),
        *("--seed=2", "--ignore-eos", "--top-k=3", "--without=--special", "env.A=3", "env.B=", "env.C=4"),
        *("image=llama:2", "build.container.options=", "build.container.network=host"),
    }


def test_a_mixture_has_the_chosen_changes_and_no_others():
    good, bad = lane(**GOOD), lane(**BAD)
    every, random = [change.setting for change in changes(good, bad)], Random(0)

    for count in range(len(every) + 1):
        chosen = set(random.sample(every, count))
        mixture = mixed(good, bad, chosen)

        assert {change.setting for change in changes(good, mixture)} == chosen
        # `args` stands for the same flags in another order.
        assert {change.setting for change in changes(mixture, bad)} - {"args"} == set(every) - chosen


def test_a_part_of_something_that_is_off_is_left_out():
    bad = lane(knobs={"speculation": "ngram", "speculative_tokens": "3"})

    assert mixed(lane(), bad, ["speculative_tokens"]).knobs == {}


def test_lanes_in_two_folders_keep_their_own_files(tmp_path):
    for name in ("a/t.jinja", "b/t.jinja", "b/rules.gbnf", "m.gguf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    fields = {"model": "../m.gguf", "knobs": {"chat_template_file": "t.jinja"}}
    good = with_absolute_paths(lane(tmp_path / "a", **fields))
    bad = with_absolute_paths(lane(tmp_path / "b", **fields, args=["--grammar-file=rules.gbnf"]))

    assert [as_text(change, bad) for change in changes(good, bad)] == [
        f"chat_template_file={tmp_path}/b/t.jinja",
        f"--grammar-file={tmp_path}/b/rules.gbnf",
    ]


@pytest.mark.parametrize(
    ("engine", "good", "bad", "between"),
    [
        ("llama.cpp", "b5649", None, ["6191", "8646"]),
        ("llama.cpp", "1.0.0", "6000", ["9222", "8646", "6191"]),
        ("ollama", "0.9.0", "v0.12.10", ["0.11.3", "0.12.9"]),
        ("ollama", None, "0.24.0", []),
    ],
)
def test_conda_forges_builds_are_taken_in_order_from_the_good_one(monkeypatch, engine, good, bad, between):
    listed = {"llama.cpp": ["1.0.0", "5649", "6191", "8646", "9222"], "ollama": ["0.9.0", "0.11.3", "0.12.9", "0.13.0"]}
    monkeypatch.setattr(builds, "versions_of", listed.get)
    ends = (lane(engine=engine, build={"version": version}) for version in (good, bad))

    assert builds.installable_builds(*ends, Progress()) == between


def test_listed_images_keep_the_rest_of_the_container():
    good, bad = lane(**GOOD), lane(**BAD)

    assert builds.listed_builds(good, bad, ["llama:1", "llama:1.5", " llama:1.5", "llama:2"]) == ["llama:1.5"]
    assert builds.with_build(bad, "llama:1.5").build.container.network == "host"
    with pytest.raises(LanewrightError, match="names no build"):
        builds.listed_builds(good, bad, ["--privileged"])


def run_with(*results, **fields):
    verdict = "fail" if any(result.verdict == "fail" for result in results) else "pass"
    return Run(verdict=verdict, checks=list(results), **fields)


@pytest.mark.parametrize(
    ("results", "outcome"),
    [
        ([Result("decode", "fail", "")], "bad"),
        ([Result("decode", "pass", ""), Result("prefill", "fail", "")], "good"),
        ([Result("decode", "inconclusive", "", estimate=0.1, margin=0.15)], "good"),
        ([Result("decode", "inconclusive", "", estimate=0.2, margin=0.15)], "skipped"),
        ([Result("decode", "skipped", f"{UNKNOWN}no sample")], "skipped"),
        ([Result("boot", "fail", ""), Result("decode", "skipped", "the candidate had already failed")], "skipped"),
    ],
)
def test_only_the_line_that_failed_decides(results, outcome):
    failure = Failure.of(run_with(Result("decode", "fail", "")), Plan())

    assert failure.needs_both_sides and failure.outcome_of(run_with(*results))[0] == outcome


def test_a_setting_that_is_idle_only_in_a_mixture_is_not_the_bad_lanes():
    def idle(flag):
        return run_with(Result("proofs", "fail", ""), proofs=[Proof(flag, True, flag, None, "inert", "")])

    failure = Failure.of(idle("--swa-full"), Plan())

    assert [failure.outcome_of(idle(flag))[0] for flag in ("--swa-full", "--xtc-threshold")] == ["bad", "skipped"]


def test_a_build_that_refuses_another_flag_does_not_have_the_bad_lanes_failure():
    def refusing(line):
        return run_with(Result("boot", "fail", "this build refused its command line", line))

    failure = Failure.of(refusing('log line 1: error while handling argument "-fa"'), Plan())
    lines = "log line 4: invalid argument: -fa", "log line 1: invalid argument: --cache-ram"

    assert [failure.outcome_of(refusing(line))[0] for line in lines] == ["bad", "skipped"]


def report(good, bad, result, plan):
    sides = launch(good), launch(bad)
    run = run_with(result, baseline=side_of(sides[0]), candidate=side_of(sides[1]))
    request = "/v1/completions", {"model": "chat", "prompt": "the request's text"}
    guilty = [as_text(change, bad) for change in differences(*sides)]
    return reproduction(
        sides[0], Trial(guilty, "bad", result, run, sides[1], request), Failure.of(run, plan), guilty, None
    )


def test_a_reproduction_has_no_keys_folders_names_or_private_text():
    folder, prompt = Path("/home/ann/Acme plans"), "You are Acme's lawyer."
    fields = {"name": "acme-chat", "model": "./m.gguf", "build": {"executable": "/opt/acme/llama-server"}}
    args = ["--api-key", "sk-0123456789", "--system-prompt", prompt, "--slot-save-path=/srv/acme/slots", "--temp", "5"]
    args += ["--chat-template-kwargs", '{"who": "Acme and sons"}', "--path", "/Users/ann", "--rpc", "10.1.2.3:50052"]
    env = {"PROXY": "https://acme.example/x", "HF_TOKEN": "hf_0123456789", "LOGS": "~/acme/logs", "OMP": "1"}
    said = f"/v1/completions fails with {prompt} and sk-0123456789 in {folder}/m.gguf and /var/acme/x/y.log"
    result = Result("generation", "fail", said, said)

    text = report(lane(folder, **fields), lane(folder, **fields, args=args, env=env), result, Plan())

    assert not [word for word in ("acme", "ann", "plans", "0123456789", "10.1.2.3") if word in text.lower()]
    for kept in ("--temp 5", "OMP=1", "llama-server --model m.gguf", "/v1/completions fails", "y.log", "request'"):
        assert kept in text


def test_a_reproduction_quotes_nothing_where_the_users_own_text_was_sent():
    result, plan = Result("recall", "fail", "fewer", "a log line"), Plan()
    own = replace(plan, material=Material.__new__(Material))

    texts = [report(lane(), lane(args=["--temp", "5"]), result, each) for each in (plan, own)]

    assert [("a log line" in text, "curl" in text) for text in texts] == [(True, True), (False, False)]
