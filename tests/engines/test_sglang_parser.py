"""Every flag and value that Lanewright gives SGLang, against SGLang's own argument parser."""

import re

import pytest

from lanewright.engines.registry import ENGINES
from lanewright.engines.settled import plain_name
from lanewright.engines.sglang.settled import KNOB_NAMES
from tests.support.parsers import Parser, install, knob_sets, rendered, wheels

pytestmark = pytest.mark.slow

SGLANG = ENGINES["sglang"]
CODE = """
import argparse
from sglang.srt.server_args import ServerArgs
ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
"""
SKIPPED = ("sglang.kernels", "sglang.srt.hf_transformers", "sglang.srt.arg_groups.model_overrides")
SAMPLES = {
    "max_context": 4096,
    "max_sequences": 12,
    "max_batch_tokens": 512,
    "speculation": "eagle3",
    "speculative_tokens": 6,
    "speculative_steps": 2,
    "speculative_branches": 3,
    "draft_model": "owner/draft",
    "memory_utilization": 0.75,
    "kv_cache_tokens": 20_000,
    "tensor_parallel": 2,
}
SETTINGS = {knob: name for name, knob in KNOB_NAMES.items()}
SETTINGS |= {"max_context": "context_length", "draft_model": "speculative_draft_model_path"}


@pytest.fixture(scope="module", params=["1.0.1", pytest.param("newest", marks=pytest.mark.long)])
def parser(request, tmp_path_factory):
    if request.param == "newest":
        return Parser(install(tmp_path_factory.mktemp("newest"), "sglang", "msgspec"), CODE, SKIPPED)
    return Parser(wheels(f"sglang=={request.param}", "msgspec==0.23.0"), CODE, SKIPPED)


def test_each_knob_and_value_reaches_the_setting_that_its_proof_reads(parser):
    cases, help_text = list(knob_sets(SGLANG, SAMPLES)), parser.ask()["help"]

    parsed = parser.ask(rendered(SGLANG, help_text, knobs) for knobs in cases)["lines"]

    for knobs, settings in zip(cases, parsed, strict=True):
        assert isinstance(settings, dict), settings
        [*_, (name, value)] = knobs.items()
        if name == "prefix_caching":
            assert settings["disable_radix_cache"] is not value
        elif name == "speculation":
            assert settings["speculative_algorithm"] == SGLANG.knobs[name].choices.word(value, None)
        else:
            assert settings[SETTINGS[name]] == value
        given = [settings[name] for name in ("model_path", "port", "served_model_name", "api_key")]
        assert given == ["owner/repo", 61000, "chat", "a-key"]
        assert settings["enable_cache_report"] and settings["enable_metrics"]


def test_each_way_of_drafting_is_one_that_its_help_names(parser):
    methods, words = SGLANG.knobs["speculation"].choices, re.findall(r"\w+", parser.ask()["help"])

    assert {methods.word(name, None) for name in methods.known} <= {None, *words}


def test_each_spelling_that_lanewright_knows_is_one_that_it_takes(parser):
    flags = parser.ask()["flags"]
    rows = [
        *(row.spellings for row in SGLANG.flags),
        *(group for knob in SGLANG.knobs.values() for group in knob.flags),
    ]

    for *others, usual in map(str.split, rows):
        for other in others:  # argparse takes the start of a flag if only one has it
            meant = [other] if other in flags else [flag for flag in flags if flag.startswith(other)]
            assert [flags[flag] for flag in meant] == [flags[usual]], other
        shows = getattr(SGLANG.flag_row(usual), "shows", None) or plain_name(usual)
        assert flags[usual] == (SETTINGS | {"prefix_caching": "disable_radix_cache"}).get(shows, shows.split(".")[-1])


def test_a_value_from_another_engine_is_refused_by_it_too(parser):
    choices = [knob.choices for knob in SGLANG.knobs.values() if knob.choices]

    refusals = parser.ask(["--model-path", "m", each.flag, name] for each in choices for name in each.foreign)["lines"]

    assert refusals
    assert all("invalid choice" in refusal for refusal in refusals)
