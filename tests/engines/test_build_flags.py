"""Flags and values follow the build at hand: its own --help where it has been read, or else its version."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.config.load import load_lane
from lanewright.engines.flags import SupportedFlags
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import check_lane, expected_launch, prepare_launch
from tests.production.test_plan import SMOL, folder_of
from tests.support.captured import FIXTURES
from tests.support.workbench import write_gguf, write_script

VLLM_36 = (FIXTURES / "vllm-0.36-help.txt").read_text()
LLAMACPP_9222 = (FIXTURES / "llamacpp-9222-help.txt").read_text()


@pytest.fixture
def prepared(bench):
    """The launch of a lane whose engine prints this help."""

    def prepare(engine, help_text, *changes, **fields):
        (bench.folder / "help").write_text(help_text)
        write_script(bench.folder / "bin" / "engine", f"cat {bench.folder / 'help'} # {hash(help_text)}")
        model = folder_of(bench.folder / "m", SMOL, 8) if engine == "vllm" else write_gguf(bench.folder / "m.gguf")
        file = bench.lane(engine=engine, model=f"./{model.name}", build={"executable": "./bin/engine"}, **fields)
        lane = load_lane(bench.folder / file, changes)
        check_lane(lane)
        return prepare_launch(lane, Progress())

    return prepare


@pytest.fixture
def imported(tmp_path):
    """The launch of an imported command, with changes."""

    def launch(command, *changes):
        (tmp_path / "lane.yaml").write_text(import_lane(command, "start", tmp_path, None).as_yaml())
        return expected_launch(load_lane(tmp_path / "lane.yaml", changes))[0]

    return launch


@pytest.fixture
def rendered(bench):
    def launch(engine, *changes, **fields):
        file = bench.lane(engine=engine, **{"model": "owner/repo", **fields})
        return expected_launch(load_lane(bench.folder / file, changes))[0]

    return launch


def speculative_config(launch):
    return json.loads(launch.flags[launch.flags.index("--speculative-config") + 1])


def test_a_switch_is_turned_off_as_the_help_spells_it(prepared):
    changes = ("prefix_caching=false", "sleep_mode=false", "adapters={}")
    older = VLLM_36.replace(", --disable-", ", --no-enable-")

    assert prepared("vllm", VLLM_36, *changes).flags[:3] == [
        "--disable-prefix-caching",
        "--disable-sleep-mode",
        "--disable-lora",
    ]
    assert prepared("vllm", older, *changes).flags[:3] == [
        "--no-enable-prefix-caching",
        "--no-enable-sleep-mode",
        "--no-enable-lora",
    ]


@pytest.mark.parametrize("flag", ["--disable-prefix-caching", "--no-enable-prefix-caching", "--disable_prefix_caching"])
def test_each_spelling_of_off_is_the_knob(imported, prepared, flag):
    assert imported(f"vllm serve owner/repo {flag}").lane.knobs == {"prefix_caching": False}
    assert flag not in imported(f"vllm serve owner/repo {flag}", "prefix_caching=true").flags
    assert "--enable-prefix-caching" not in prepared("vllm", VLLM_36, args=[flag]).flags
    assert prepared("vllm", VLLM_36, "prefix_caching=false", args=[flag]).knobs == {"prefix_caching": False}
    with pytest.raises(LanewrightError, match="contradicts the knob prefix_caching"):
        prepared("vllm", VLLM_36, "prefix_caching=true", args=[flag])


def test_every_value_that_vllm_lists_is_taken_even_before_its_help_is_read(rendered):
    dialect = SupportedFlags.from_help(VLLM_36)
    flags = {"kv_cache_dtype": "--kv-cache-dtype", "ssm_state_dtype": "--mamba-ssm-cache-dtype"}

    for knob, flag in (flags | {"speculation": "--spec-method"}).items():
        values = dialect.listed[flag] - {"None"}
        assert len(values) > 5
        for value in values:
            assert value in " ".join(rendered("vllm", f"{knob}={value}").flags)


@pytest.mark.parametrize(
    ("engine", "known", "change", "new"),
    [
        ("vllm", "fp8_inc", "kv_cache_dtype=fp6_e3m2", "fp6_e3m2"),
        ("vllm", "int8", "ssm_state_dtype=int4", "int4"),
        ("vllm", "suffix", "speculation=eagle4", "eagle4"),
        ("vllm", "fcfs", "scheduling_policy=fair", "fair"),
        ("llama.cpp", "iq4_nl", "kv_cache_dtype=tq3_0", "tq3_0"),
        ("llama.cpp", "draft-eagle3", "speculation=eagle4", "draft-eagle4"),
        ("llama.cpp", "ngram-cache", "speculation=lookahead", "lookahead"),
    ],
)
def test_a_value_is_taken_if_and_only_if_the_build_lists_it(prepared, engine, known, change, new):
    today = VLLM_36 if engine == "vllm" else LLAMACPP_9222

    assert new in " ".join(prepared(engine, today.replace(known, new), change).flags)
    with pytest.raises(LanewrightError, match="does not list"):
        prepared(engine, today, change)


@pytest.mark.parametrize("help_text", [VLLM_36, "no help"], ids=["help", "no help"])
@pytest.mark.parametrize(("change", "hint"), [("kv_cache_dtype=fp8_e5m3", "fp8_e"), ("speculation=ngarm", "ngram")])
def test_a_typo_is_refused_before_anything_boots(prepared, rendered, help_text, change, hint):
    with pytest.raises(LanewrightError, match=f"did you mean '{hint}"):
        prepared("vllm", help_text, change)
    with pytest.raises(LanewrightError, match=f"did you mean '{hint}"):
        rendered("vllm", change, "build.version=0.36")


@pytest.mark.parametrize(
    ("help_text", "change", "words"),
    [
        (VLLM_36, "speculation=medusa", "needs medusa"),
        (VLLM_36, "mamba_cache_mode=align", "by itself.*--set mamba_cache_mode="),
        ("no help", "mamba_cache_mode=align", "needs --mamba-cache-mode"),
    ],
    ids=["method", "flag", "no help"],
)
def test_what_the_newest_vllm_has_dropped_is_refused(prepared, help_text, change, words):
    with pytest.raises(LanewrightError, match=words):
        prepared("vllm", help_text, change)


def test_allowed_values_may_run_over_several_lines():
    entry = "--port N\n-ctk,  --cache-type-k TYPE  K\n    allowed values: f32, f16,\n    q5_1\n    (default: f16)"

    assert SupportedFlags.from_help(entry).listed["-ctk"] == {"f32", "f16", "q5_1"}


@given(st.lists(st.sampled_from(VLLM_36.splitlines()[:40]) | st.text("-ab ,'[]{}|\n", max_size=20)))
def test_any_help_is_read(lines):
    assert "--port" in SupportedFlags.from_help("\n".join(["--port N", *lines])).listed


@pytest.mark.parametrize(
    "flags",
    [
        """--speculative-config '{"method": "qwen3_next_mtp", "num_speculative_tokens": 2, "enforce_eager": true}'""",
        "-sc.method qwen3_next_mtp -sc.num_speculative_tokens 2 -sc.enforce-eager true",
        """--spec-method qwen3_next_mtp --spec-tokens 2 -sc '{"enforce_eager": true}'""",
    ],
)
def test_any_speculative_config_becomes_knobs_that_can_be_changed(imported, flags):
    command = f"vllm serve owner/repo {flags}"
    config = {"method": "qwen3_next_mtp", "num_speculative_tokens": 2, "enforce_eager": True}

    assert (imported(command).lane.args, speculative_config(imported(command))) == ((), config)
    assert speculative_config(imported(command, "speculation=mtp")) == config | {"method": "mtp"}
    assert "--speculative-config" not in imported(command, "speculation=none").flags
    with pytest.raises(LanewrightError, match="model is set by the knob draft_model"):
        imported(command, "speculative_options.model=other/repo")


def test_nested_speculative_options_keep_their_types(imported):
    config = {"method": "eagle3", "model": "a/b", "revision": "0123", "tree": [[0, 1]], "more": {"rate": 0.5}}

    assert speculative_config(imported(f"vllm serve owner/repo -sc {shlex.quote(json.dumps(config))}")) == config


@pytest.mark.parametrize(
    ("flags", "knobs"),
    [
        ("--spec-type ngram-mod", {"speculation": "ngram-mod"}),
        (
            "--spec-type draft-eagle3 -md /e.gguf --spec-draft-n-max 3",
            {"speculation": "eagle3", "speculative_tokens": 3, "draft_model": "/e.gguf"},
        ),
        ("--spec-type ngram-mod,draft-mtp", {}),
        ("-c 16384 -np 4 -kvu --kv-unified-per-slot 8192", {"max_sequences": 4}),
    ],
)
@pytest.mark.parametrize("program", ["llama-server", "/app/llama serve"])
def test_llamacpp_commands_become_the_knobs_that_they_mean(imported, program, flags, knobs):
    launch = imported(f"{program} -m /m.gguf {flags}")

    assert launch.lane.knobs == knobs
    assert flags.split()[1] in launch.flags


def test_llamas_one_program_is_given_its_subcommand(rendered):
    assert rendered("llama.cpp", "build.executable=/opt/llama").argv(7)[:3] == ["/opt/llama", "serve", "--model"]


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("vllm-0.37.0", "-m vllm.entrypoints.cli.main serve owner/repo"),
        ("vllm-0.36.0", "-m vllm.entrypoints.openai.api_server --model owner/repo"),
    ],
)
def test_a_python_runs_the_module_that_its_vllm_has(rendered, tmp_path, package, words):
    (tmp_path / "env/lib/python3.12/site-packages" / f"{package}.dist-info").mkdir(parents=True)

    assert words in " ".join(rendered("vllm", f"build.executable={tmp_path}/env/bin/python").argv(7))


def test_the_model_follows_serve_directly_or_else_keeps_its_flag(rendered):
    def argv(start):
        return " ".join(rendered("vllm", build={"launcher": {"start": start, "stop": "true"}}).argv(7))

    assert argv("vllm serve {args} --port {port}").startswith("vllm serve owner/repo --enable")
    assert argv("vllm serve --port {port} {args}").startswith("vllm serve --port 7 --model owner/repo")


@pytest.mark.parametrize("change", ["max_sequences=4", "max_batch_tokens=512", "scheduling_policy=priority"])
def test_a_knob_that_has_other_evidence_opens_no_development_routes(rendered, change):
    launch = rendered("vllm", change)

    assert "VLLM_SERVER_DEV_MODE" not in launch.env | launch.engine.twin_env(launch.lane, launch.knobs)


@pytest.mark.parametrize(
    ("engine", "args", "gone"),
    [
        ("vllm", "--disable-log-stats --seed 1", "--disable-log-stats"),
        ("vllm", "--log-level=warning --seed 1", "--log-level=warning"),
        ("vllm", "--logging-config.log_level ERROR --seed 1", "ERROR"),
        ("llama.cpp", "-lv 2 --seed 1", "2"),
        ("llama.cpp", "--log-disable --seed 1", "--log-disable"),
    ],
)
def test_flags_that_would_hide_the_evidence_are_left_out_with_a_warning(rendered, engine, args, gone):
    launch = rendered(engine, args=args)

    assert gone not in launch.flags
    assert launch.flags[-2:] == ["--seed", "1"]
    assert "is left out" in launch.known_issues()[0]


@pytest.mark.parametrize(("level", "given"), [("WARNING", "INFO"), ("DEBUG", "DEBUG")])
def test_vllms_log_level_is_raised_but_never_lowered(rendered, level, given):
    assert rendered("vllm", env={"VLLM_LOGGING_LEVEL": level}).env["VLLM_LOGGING_LEVEL"] == given


def test_a_value_that_only_the_build_can_confirm_is_warned_of(rendered):
    [warning] = rendered("vllm", "kv_cache_dtype=fp6", "build.version=0.40").known_issues()

    assert "refused unless the build's --help lists it" in warning


@pytest.mark.parametrize("shared", [True, False])
def test_a_twin_that_shares_its_gpu_cannot_take_what_is_left_of_it(prepared, shared):
    launch = prepared("vllm", VLLM_36, twin={"share_device": shared})

    assert ("--disable-extensible-kv-cache" in launch.flags) == shared


@pytest.mark.parametrize("nested", [True, False])
def test_harmful_overrides_go_where_the_model_reads_its_settings(rendered, tmp_path, nested):
    folder_of(tmp_path / "m", {"text_config": SMOL} if nested else SMOL, 8)

    for words in ENGINES["vllm"].controls.harmful(rendered("vllm", model="./m").lane):
        assert (list(json.loads(shlex.split(words)[1])) == ["text_config"]) == nested


def test_weights_are_discarded_only_if_a_wake_reloads_them_all():
    can_reload = ENGINES["vllm"].serving_traits.own_sleep.can_reload

    assert can_reload({"speculation": "mtp"})
    assert not can_reload({"speculation": "eagle3", "draft_model": "a/b"})
