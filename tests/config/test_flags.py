"""--flag and --without change one flag, and leave the rest of a lane alone."""

import json
import shlex

import pytest

from lanewright.compare.change import lane_changes, trades
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.search.matrix import _axes
from lanewright.servers.launch.prepare import expected_launch
from lanewright.servers.profile import Profile, Weights

ARGS = "--jinja --temp 0.7 -tb 2"
NGRAM = {"speculation": "ngram", "speculative_tokens": 4}


@pytest.fixture
def load(tmp_path):
    def loaded(*changes, engine="llama.cpp", args="", **knobs):
        fields = {"name": "chat", "engine": engine, "model": "m.gguf", "args": shlex.split(args), "knobs": knobs}
        (tmp_path / "lane.yaml").write_text(json.dumps(fields))
        return load_lane(tmp_path / "lane.yaml", changes)

    return loaded


def changed(load, *changes, **lane):
    return lane_changes(*(expected_launch(load(*each, **lane))[0] for each in ((), changes)))


@pytest.mark.parametrize(
    ("change", "args"),
    [
        ("--flag=--temp=0.2", "--jinja --temp 0.2 -tb 2"),
        ("--flag=--temperature 0.2", "--jinja --temperature 0.2 -tb 2"),
        ("--flag=--threads_batch=1", "--jinja --temp 0.7 --threads_batch 1"),
        ("--flag=--swa-full", f"{ARGS} --swa-full"),
        ("--flag=--seed=-1", f"{ARGS} --seed -1"),
        ("--flag=--no-jinja", "--no-jinja --temp 0.7 -tb 2"),
        ('--flag=--chat-template-kwargs={"a": "b c"}', f"""{ARGS} --chat-template-kwargs '{{"a": "b c"}}'"""),
        ('--flag=--chat-template-kwargs {"a": 1}', f"""{ARGS} --chat-template-kwargs '{{"a": 1}}'"""),
        ("--flag=--control-vector-layer-range 1 4", f"{ARGS} --control-vector-layer-range 1 4"),
        ("--without=--jinja", "--temp 0.7 -tb 2"),
        ("--without=--threads-batch", "--jinja --temp 0.7"),
    ],
)
def test_one_flag_changes_and_the_others_stay(load, change, args):
    lane = load(change, args=ARGS, threads=1)

    assert (list(lane.args), lane.knobs, lane.warnings) == (shlex.split(args), {"threads": 1}, ())


def test_a_flag_that_adds_up_is_added_and_can_be_removed_by_its_value(load):
    assert load("--flag=-ot=b=CPU", args="-ot a=CPU").args == ("-ot", "a=CPU", "-ot", "b=CPU")
    assert load("--without=-ot=a=CPU", args="-ot a=CPU -ot b=CPU").args == ("-ot", "b=CPU")


@pytest.mark.parametrize(
    ("lane", "changes", "knobs", "args"),
    [
        ({"threads": 1}, "-t=2", {"threads": 2}, ""),
        ({"args": "-t 1 --jinja"}, "--threads=2", {"threads": 2}, "--jinja"),
        ({"threads": 1}, "--without=-t", {}, ""),
        ({}, "--no-cache-prompt", {"prefix_caching": False}, ""),
        ({"prefix_caching": False}, "--cache-prompt", {"prefix_caching": True}, ""),
        ({"max_sequences": 2}, "-c=8192", {"max_sequences": 2, "max_context": 4096}, ""),
        ({"max_context": 4096}, "-np=2", {"max_context": 4096, "max_sequences": 2}, ""),
        ({"flash_attention": True}, "-fa=auto", {}, "-fa auto"),
        ({}, "-ctk=q8_0", {"kv_cache_dtype": "q8_0/f16"}, ""),
        ({}, "-ctk=q8_0 -ctv=q8_0", {"kv_cache_dtype": "q8_0"}, ""),
        ({"kv_cache_dtype": "q8_0"}, "-ctv=q4_0", {"kv_cache_dtype": "q8_0/q4_0"}, ""),
        ({"kv_cache_dtype": "q8_0"}, "--without=-ctv", {"kv_cache_dtype": "q8_0/f16"}, ""),
        ({"kv_cache_dtype": "q8_0"}, "--without=-ctv --without=-ctk", {}, ""),
        ({"args": "-ctk q8_0"}, "-ctv=q4_0", {"kv_cache_dtype": "q8_0/q4_0"}, ""),
        ({}, "--spec-type=ngram-simple", {"speculation": "ngram"}, ""),
        (NGRAM, "--spec-draft-n-max=8", NGRAM | {"speculative_tokens": 8}, ""),
        (NGRAM, "--without=--spec-type", {}, ""),
        ({"adapters": ["a.gguf"]}, "--temp=1", {"adapters": ["a.gguf"]}, "--temp 1"),
        ({"adapters": ["a.gguf"]}, "--without=--lora-scaled", {}, ""),
        ({"engine": "vllm"}, "--kv-cache-dtype=fp8", {"kv_cache_dtype": "fp8"}, ""),
        ({"engine": "vllm", "max_context": 512}, "--max-model-len=4K", {"max_context": 4096}, ""),
        ({"engine": "vllm", "max_context": 512}, "--max-model-len=auto", {}, "--max-model-len auto"),
        ({"engine": "vllm"}, "--disable-prefix-caching", {"prefix_caching": False}, ""),
        ({"engine": "vllm"}, "--enforce-eager", {}, "--enforce-eager"),
        ({"engine": "vllm", "args": "--enforce-eager"}, "--without=--enforce-eager", {}, ""),
        ({"engine": "vllm"}, """'-sc={"method":"ngram","num_speculative_tokens":4}'""", NGRAM, ""),
        ({"engine": "vllm", **NGRAM}, """'-sc={"method":"mtp"}'""", {"speculation": "mtp"}, ""),
        ({"engine": "vllm", **NGRAM}, "--spec-tokens=2", NGRAM | {"speculative_tokens": 2}, ""),
        ({"engine": "vllm", **NGRAM}, "-sc.num_speculative_tokens=2", NGRAM | {"speculative_tokens": 2}, ""),
        ({"engine": "vllm", **NGRAM}, "--without=--speculative-config", {}, ""),
    ],
)
def test_a_flag_that_is_a_knob_becomes_that_knob(load, lane, changes, knobs, args):
    found = load(*shlex.split(changes), **lane)

    assert (found.knobs, " ".join(found.args)) == (knobs, args)


@pytest.mark.parametrize(
    ("value", "words"),
    [("q8_0/q4_0", "--cache-type-k q8_0 --cache-type-v q4_0"), ("Q8_0/f16", "--cache-type-k q8_0")],
)
def test_k_and_v_can_differ(load, value, words):
    assert " ".join(expected_launch(load(kv_cache_dtype=value))[0].emitted["kv_cache_dtype"]) == words


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--flag=temp=1", "--flag: this is not a flag"),
        ("--flag=", "not a flag"),
        ("--flag=--temp=", "--without=--temp"),
        ("--flag=--temp 5 --top-k 0", "more than one flag"),
        ("--flag=--temp=5 --top-k=0", "more than one flag"),
        ("--flag=--grammar 'root", "open quote"),
        ("--flag=--port=1", "--flag --port: args has --port"),
        ("--flag=-ctv=q9_0", "--flag -ctv: kv_cache_dtype cannot be 'q9_0'"),
        ("--without=--jinga", "the lane has no --jinga"),
        ("--without=--temp=0.1", "with that value"),
        ("--without=--model", "needs one model"),
    ],
)
def test_a_bad_flag_is_refused(load, change, words):
    with pytest.raises(LanewrightError) as refusal:
        expected_launch(load(change, args=ARGS))

    assert words in str(refusal.value)


def test_set_args_says_what_it_drops(load):
    [warning] = expected_launch(load("args=--swa-full --temperature 1", args=ARGS))[0].known_issues()

    assert "drops --jinja, -tb;" in warning
    assert load(f"args={ARGS} --swa-full", args=ARGS).warnings == ()


def test_only_the_flags_that_changed_are_listed(load):
    found = changed(load, "--flag=--temperature=0.2", "--without=--jinja", "--flag=--swa-full", args=ARGS)

    assert [(each.setting, each.baseline, each.candidate) for each in found] == [
        ("--jinja", True, None),
        ("--temperature", "0.7", "0.2"),
        ("--swa-full", None, True),
    ]
    assert [each.setting for each in changed(load, "args=-tb 2 --jinja --temp 0.7", args=ARGS)] == ["args"]


def test_a_changed_secret_is_listed_and_masked(load):
    [change] = changed(load, "--flag=--api-key=second-key", args="--api-key first-key")

    assert (change.setting, change.baseline, change.candidate) == ("--api-key", "***", "***")


def test_a_matrix_takes_flags(load):
    given = ["--temp=0.2,0.7,", "--swa-full,--mlock", "without=--jinja", "--flag=-t=1,2"]

    assert _axes(given, lambda changes: load(*changes, args=ARGS, threads=1)) == [
        ["--temp=0.2", "--without=--temp"],
        ["--swa-full"],
        ["--mlock"],
        ["--without=--jinja"],
        ["-t=2"],
    ]


def profile(engine="llama.cpp", digest="a", **settled):
    return Profile(engine=engine, weights=Weights(name="chat", declared="m", digest=digest), settled=settled)


@pytest.mark.parametrize(
    ("engine", "change", "found"),
    [
        ("llama.cpp", "kv_cache_dtype=q8_0", ["kv_cache_dtype"]),
        ("llama.cpp", "--rope-freq-base=1000", ["--rope-freq-base"]),
        ("llama.cpp", "env.LLAMA_ARG_ROPE_SCALE=2", ["env.LLAMA_ARG_ROPE_SCALE"]),
        ("llama.cpp", "chat_template=chatml", ["chat_template"]),
        ("llama.cpp", "--temp=5", []),
        ("llama.cpp", "flash_attention=false", []),
        ("llama.cpp", "--never-heard-of", []),
        ("vllm", "--dtype=half", ["--dtype"]),
        ("vllm", "--hf-overrides.rope_theta=1", ["--hf-overrides.rope_theta"]),
        ("vllm", "--enforce-eager", []),
    ],
)
def test_only_what_is_known_to_trade_quality_is_a_trade(load, engine, change, found):
    assert trades(changed(load, change, engine=engine), profile(engine), profile(engine)) == found


def test_other_weights_are_a_trade_and_a_default_that_is_spelt_out_is_none(load):
    same = profile(cache_type_k="f16", cache_type_v="f16")

    assert trades([], profile(), profile(digest="b")) == ["model"]
    assert trades(changed(load, "kv_cache_dtype=f16"), same, same) == []
