"""Every flag, value and variable that Lanewright gives vLLM, against the parser in vLLM's own wheel.

CI takes the newest release that Lanewright knows. `make test-long` takes the newest that there is.
"""

import shlex
from contextlib import suppress

import pytest

from lanewright.engines.flags import SupportedFlags
from lanewright.engines.knob import KnobContext
from lanewright.engines.registry import ENGINES
from lanewright.engines.vllm import values
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from tests.support import cpu_vllm
from tests.support.parsers import Parser, install, knob_sets, rendered, wheels

pytestmark = pytest.mark.vllm

PINNED = "0.36.0"
VLLM = ENGINES["vllm"]
LANE = Lane(name="chat", engine="vllm", model="./absent", build={"version": PINNED})
# What it checks only at a boot is added to each line's settings, as `takes`.
CODE = """
import dataclasses, os, sys

os.environ["VLLM_TARGET_DEVICE"] = "cpu"
from vllm import envs
from vllm.config import SpeculativeConfig
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.attention.backends.registry import AttentionBackendEnum

FlexibleArgumentParser._search_keyword = "all"
parser = make_arg_parser(FlexibleArgumentParser())
takes = {"variables": [*envs.environment_variables], "backends": [*AttentionBackendEnum.__members__]}
parser.set_defaults(takes=takes | {"speculation": [field.name for field in dataclasses.fields(SpeculativeConfig)]})
"""
SKIPPED = ("vllm.env_override",)  # which patches the very torch that the release requires
SAMPLES = {
    "max_context": 4096,
    "max_sequences": 12,
    "max_batch_tokens": 512,
    "speculation": "ngram",
    "speculative_tokens": 6,
    "lookup_window": 5,
    "draft_model": "owner/draft",
    "speculative_options": {"prompt_lookup_min": 2},
    "graph_capture_sizes": [4, 8],
    "attention_backend": "FLASHINFER",
    "memory_utilization": 0.75,
    "kv_cache_bytes": 1 << 33,
    "tensor_parallel": 2,
    "adapters": {"voice": "/adapters/voice"},
}
SETTINGS = {
    "max_context": "max_model_len",
    "max_sequences": "max_num_seqs",
    "max_batch_tokens": "max_num_batched_tokens",
    "prefix_caching": "enable_prefix_caching",
    "ssm_state_dtype": "mamba_ssm_cache_dtype",
    "graph_capture_sizes": "cudagraph_capture_sizes",
    "sleep_mode": "enable_sleep_mode",
    "memory_utilization": "gpu_memory_utilization",
    "kv_cache_bytes": "kv_cache_memory_bytes",
    "tensor_parallel": "tensor_parallel_size",
}
ONLY_IN_OLDER_BUILDS = {"--calculate-kv-scales", "--mamba-cache-mode", "--rope-scaling", "--rope-theta"}
CASES = [*knob_sets(VLLM, SAMPLES), {"adapters": {}}]


@pytest.fixture(scope="module", params=[PINNED, pytest.param("newest", marks=pytest.mark.long)])
def wheel(request, tmp_path_factory):
    """The wheel's flags and help, each case that is not refused with its settings, and the settings of other lines."""
    pinned = request.param == PINNED
    folder = wheels(f"vllm=={PINNED}") if pinned else install(tmp_path_factory.mktemp("newest"), "vllm")
    parser = Parser(folder, CODE, SKIPPED, (cpu_vllm.environment() / "bin" / "python", "-I"))
    found, cases, lines = parser.ask(), [], []
    for knobs in CASES:
        with suppress(LanewrightError):
            lines.append(rendered(VLLM, found["help"], knobs))
            cases.append(knobs)
    shared = Lane(name="chat", engine="vllm", model="m", twin={"share_device": True})
    others = [shlex.split(flags) for flags in VLLM.controls.harmful(LANE)]
    others += [VLLM.lora.hot.ready(LANE, rank)["args"] for rank in (17, 64, 128, 256, 320, 512)]
    others += [VLLM.evidence_words(shared, KnobContext({}, (), SupportedFlags.from_help(found["help"])))]
    parsed = parser.ask([*lines, *others])["lines"]
    return found | {"cases": list(zip(cases, parsed, strict=False)), "others": parsed[len(cases) :]}


def test_each_knob_and_value_reaches_its_setting(wheel):
    keys = {knob: key for key, knob in values.SPECULATION_KEYS.items()}
    for knobs, settings in wheel["cases"]:
        assert isinstance(settings, dict), settings
        [*_, (name, value)] = knobs.items()
        drafting = settings["speculative_config"] or {}
        assert drafting.keys() <= {*settings["takes"]["speculation"]}
        if name == "adapters":
            assert settings["enable_lora"] is bool(value)
            assert all(f"name={each!r}, path={path!r}" in settings["lora_modules"][0] for each, path in value.items())
        elif name == "speculative_options":
            assert drafting.items() >= value.items()
        elif name in keys:
            assert drafting.get(keys[name]) == (values.METHODS.word(value, None) if name == "speculation" else value)
        else:
            assert settings[SETTINGS.get(name, name)] == value
        given = [settings[name] for name in ("model", "port", "served_model_name", "enable_prompt_tokens_details")]
        assert given == ["owner/repo", 61000, ["chat"], True]


def test_it_lacks_only_what_is_known_to_be_gone(wheel):
    """A renamed flag or value is not a parser's error, because Lanewright reads the help and refuses it first."""
    taken, assumed = [knobs for knobs, _ in wheel["cases"]], VLLM.assumed_dialect(LANE)

    def is_gone(name, value):
        choices = VLLM.knobs[name].choices
        return choices and (word := choices.word(value, assumed)) and assumed.refuses(choices.flag, word)

    assert taken == [knobs for knobs in CASES if not any(is_gone(*knob) for knob in knobs.items())]


def test_each_value_that_it_lists_is_known(wheel):
    listed = SupportedFlags.from_help(wheel["help"])
    choices = [knob.choices for knob in VLLM.knobs.values() if knob.choices and listed.has(knob.choices.flag)]

    for each in choices:
        words = {each.word(name, listed) for name in each.known} | {"None"}
        assert listed.choices(each.flag), each.flag
        assert [word for word in listed.choices(each.flag) - words if not each.knows(word)] == []


def test_each_spelling_that_lanewright_knows_is_one_that_it_takes(wheel):
    rows = [*(row.spellings for row in VLLM.flags), *(group for knob in VLLM.knobs.values() for group in knob.flags)]
    flags = wheel["flags"]

    lacking = {flag for row in rows for flag in row.split() if flag.partition(".")[0] not in flags}
    assert lacking == ONLY_IN_OLDER_BUILDS | {"-O"}  # which is rewritten before the parser sees it
    for row in rows:
        assert len({flags[flag] for flag in row.split() if flag in flags}) <= 1, row


def test_it_takes_the_flags_of_controls_adapters_and_shared_devices(wheel):
    assert [settings for settings in wheel["others"] if isinstance(settings, str)] == []
    assert wheel["others"][-1]["enable_extensible_kv_cache"] is False


def test_it_has_each_variable_and_backend(wheel):
    takes = wheel["others"][0]["takes"]
    quiet = {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_CONFIGURE_LOGGING": "0"}
    variables = {VLLM.api_key_variable, *VLLM.twin_env(LANE, ["sleep_mode"]), *VLLM.verbose_env(quiet)}
    variables |= {*VLLM.cache_variables, *(name.removeprefix("env.") for name in VLLM.lora.hot.ready(LANE, 8))}

    assert {name for name in variables if name.startswith("VLLM_")} <= {*takes["variables"]}
    assert not VLLM.retired_variables.keys() & takes["variables"]
    assert {*values.COMMON_BACKENDS} <= {*takes["backends"]}
