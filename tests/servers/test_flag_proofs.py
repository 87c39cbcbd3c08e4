"""Changed flags and variables, judged on what real engines showed."""

import pytest

from lanewright.checks.base import Setup
from lanewright.checks.result import Result
from lanewright.checks.settings import ProofsCheck, proven_by_speed
from lanewright.compare.run import Run
from lanewright.config.diff import Change
from lanewright.engines.settled import holds
from lanewright.engines.vllm.settled import whole_config
from lanewright.production.evidence import lost_proofs, of_run
from lanewright.servers.flag_proofs import SettingsDiff
from lanewright.servers.profile import Weights
from lanewright.servers.side import Side
from tests.support.captured import profile_of
from tests.support.workbench import named

LLAMA, LLAMA_CHANGED, LLAMA_NEWER = map(profile_of, ("llamacpp-9222", "llamacpp-9222-changed", "llamacpp-1.0"))
VLLM, VLLM_CHANGED = map(profile_of, ("vllm-0.32", "vllm-0.32-changed"))
UPGRADE = Change(setting="build", baseline="9222", candidate="1.0")

# Each flag of the changed captures, with its value and its status.
LLAMA_FLAGS = {
    "--temp": ("0.2", "resolved"),  # other changes could have moved the reply
    "--rope-freq-base": ("10000", "resolved"),
    "-tb": ("2", "resolved"),
    "--no-mmap": (True, "resolved"),
    "-n": ("100", "resolved"),
    "--no-jinja": (True, "proven"),
    "--cache-reuse": ("64", "proven"),
    "--swa-full": (True, "inert"),
    "--defrag-thold": ("0.1", "inert"),
    "--mlock": (True, "unknown"),
}
VLLM_FLAGS = {
    "--enable-auto-tool-choice": (True, "proven"),
    "--tool-call-parser": ("hermes", "proven"),
    "--reasoning-parser": ("granite", "proven"),
    "--dtype": ("float32", "resolved"),
    "--override-generation-config": ('{"temperature": 0.3}', "resolved"),
    "--long-prefill-token-threshold": ("512", "resolved"),
    "--stream-interval": ("2", "resolved"),
    "env.VLLM_HTTP_TIMEOUT_KEEP_ALIVE": ("7", "resolved"),
    "--default-chat-template-kwargs": ('{"enable_thinking": false}', "inert"),  # this model's template has no such key
    "env.VLLM_FOO": ("1", "inert"),
    "--response-role": ("assistant", "unknown"),
}


def added(setting, value=True):
    return Change(setting=setting, baseline=None, candidate=value)


def removed(setting, value=True):
    return Change(setting=setting, baseline=value, candidate=None)


def all_added(flags):
    return [added(setting, value) for setting, (value, _) in flags.items()]


def proof_of(baseline, candidate, change, *others):
    proofs = SettingsDiff(baseline, candidate, [change, *others]).proofs()
    return next(proof for proof in proofs if proof.knob == change.setting)


def effects(baseline, candidate, *changes):
    found = SettingsDiff(baseline, candidate, changes).side_effects()
    return {each.setting: (each.baseline, each.candidate) for each in found}


@pytest.mark.parametrize(
    ("sides", "flags"), [((LLAMA, LLAMA_CHANGED), LLAMA_FLAGS), ((VLLM, VLLM_CHANGED), VLLM_FLAGS)]
)
def test_each_flag_of_a_capture_has_its_own_status(sides, flags):
    proofs = SettingsDiff(*sides, all_added(flags)).proofs()

    assert {proof.knob: (proof.requested, proof.status) for proof in proofs} == flags


@pytest.mark.parametrize(("side", "flags"), [(LLAMA, LLAMA_FLAGS), (VLLM, VLLM_FLAGS)])
def test_no_flag_passes_on_an_engine_that_ignored_it(side, flags):
    changes = all_added(flags)

    statuses = {proof_of(side, side, change).status for change in changes}
    statuses |= {proof.status for proof in SettingsDiff(side, side, changes).proofs()}

    assert statuses == {"overridden", "inert", "unknown"}


@pytest.mark.parametrize(
    ("sides", "change", "words"),
    [
        ((LLAMA, LLAMA_CHANGED), added("--temp", "0.2"), "a seeded reply with no sampler fields changed"),
        ((LLAMA, LLAMA_CHANGED), added("--rope-freq-base", "1e4"), "distribution moved by"),
        ((LLAMA, LLAMA_CHANGED), added("env.LLAMA_ARG_ROPE_FREQ_BASE", "10000"), "freq_base is 10000"),
        ((LLAMA_CHANGED, LLAMA), removed("--no-jinja"), "refused → taken"),
        ((VLLM, VLLM_CHANGED), added("--dtype", "float"), "dtype is float32"),
        ((VLLM, VLLM_CHANGED), added("--tool-call-parser", "hermes"), "parsed as Hermes"),
    ],
)
def test_a_flag_alone_is_proven_by_its_effect(sides, change, words):
    proof = proof_of(*sides, change)

    assert (proof.status, words in proof.evidence) == ("proven", True), proof.evidence


@pytest.mark.parametrize(
    ("sides", "change", "status", "words"),
    [
        ((LLAMA, LLAMA_CHANGED), added("--temp", "0.5"), "overridden", "temperature is 0.2"),
        ((LLAMA, LLAMA), added("env.LLAMA_ARG_THREADS", "8"), "overridden", "n_threads is 1"),
        ((LLAMA, LLAMA), added("--top-k", "40"), "inert", "the baseline has the same"),
        ((LLAMA, LLAMA), added("--dry-base", "1.75"), "inert", "DRY is off"),
        ((LLAMA, LLAMA), added("--yarn-beta-fast", "8"), "inert", "moved by 0.0000"),
        ((LLAMA, LLAMA), removed("--jinja"), "inert", "the same on both sides"),
        ((LLAMA, LLAMA), removed("--mmap"), "inert", "does the same without it"),
        ((LLAMA, LLAMA), added("env.SEED", "3"), "unknown", "no trace"),
        ((LLAMA_CHANGED, LLAMA), removed("-tb", "2"), "resolved", "n_threads_batch is 1"),
        ((LLAMA, LLAMA), added("env.HF_TOKEN", "***"), "unproven", "a secret"),
        ((VLLM, VLLM), added("--async-scheduling-depth", "2"), "unknown", "no trace"),
        ((VLLM, VLLM), added("--enable-prompt-tokens-details"), "unknown", "only that it was received"),
        ((VLLM, VLLM), added("--no-enforce-eager"), "overridden", "enforce_eager is true"),
        ((VLLM, VLLM), added("--enable-custom-all-reduce"), "overridden", "disable_custom_all_reduce is true"),
        ((VLLM, VLLM), added("-cc.mode", "3"), "overridden", "NONE (0)"),
        ((VLLM, VLLM), added("-cc", '{"mode": 0, "backend": "eager"}'), "overridden", "backend is inductor"),
        ((VLLM, VLLM_CHANGED), removed("--stream-interval", "8"), "resolved", "stream_interval is 2"),
    ],
)
def test_a_proof_says_why(sides, change, status, words):
    proof = proof_of(*sides, change)

    assert (proof.status, words in proof.evidence) == (status, True), proof.evidence


def test_an_unknown_flag_gets_no_credit_for_what_another_change_moved():
    assert proof_of(LLAMA, LLAMA_CHANGED, added("--mlock")).status == "proven"
    assert "alone" in proof_of(LLAMA, LLAMA_CHANGED, added("--mlock"), added("--rope-freq-base", "10000")).remedy


def test_a_snapshot_shows_no_behaviour():
    snapshot = LLAMA.model_copy(update={"behaviour": {}})

    assert proof_of(snapshot, LLAMA_CHANGED, added("--temp", "0.2")).status == "resolved"
    assert "twin of the baseline" in proof_of(snapshot, LLAMA_CHANGED, added("--no-jinja")).remedy


def test_an_upgrade_may_pin_a_default_or_leave_a_flag_behind():
    assert proof_of(LLAMA, LLAMA_NEWER, added("--top-k", "40"), UPGRADE).status == "resolved"
    assert proof_of(LLAMA, LLAMA_NEWER, removed("--mlock"), UPGRADE).status == "unproven"
    assert proof_of(LLAMA, LLAMA_NEWER, added("--mlock"), UPGRADE).status == "unknown"


def test_a_flag_that_gives_way_to_its_opposite_is_proven_once():
    proofs = SettingsDiff(LLAMA, LLAMA_CHANGED, [removed("--jinja"), added("--no-jinja")]).proofs()

    assert [proof.knob for proof in proofs] == ["--no-jinja"]


def test_an_upgrade_shows_the_defaults_that_it_changed():
    assert effects(LLAMA, LLAMA_NEWER, UPGRADE) == {
        "dry_penalty_last_n": (-1, 64),
        "model.EOT_token": ("0 '<|endoftext|>'", "2 '<|im_end|>'"),
    }


def test_side_effects_are_what_moved_unasked():
    assert effects(LLAMA, LLAMA_CHANGED, *all_added(LLAMA_FLAGS)) == {"model_buffers": ("CPU_Mapped", "CPU")}
    assert effects(LLAMA, LLAMA_CHANGED)["temperature"] == (0.8, 0.2)
    assert effects(VLLM, VLLM_CHANGED, *all_added(VLLM_FLAGS)) == {}
    assert effects(VLLM, VLLM_CHANGED)["dtype"] == ("bfloat16", "float32")


def test_another_models_own_facts_are_no_side_effect():
    def wider(log):
        return log.replace("= 576", "= 960")

    other = profile_of("llamacpp-9222", edit=wider)
    assert "model.n_embd" in effects(LLAMA, other)
    sides = (side.model_copy(update={"weights": Weights(name="chat", size=n)}) for n, side in ((1, LLAMA), (2, other)))
    assert effects(*sides) == {}


def test_server_info_gives_no_secret_and_nothing_that_differs_between_boots():
    config = {"instance_id": "17", "model_config": {"hf_token": "abc", "seed": 0}, "x": {"api_key": "hunter22"}}
    config |= {"parallel_config": {"data_parallel_master_port": 4411}}

    assert whole_config({"vllm_config": config, "vllm_env": {"VLLM_A_SECRET": "hunter22"}}) == {"model_config.seed": 0}


@pytest.mark.parametrize(
    ("shown", "asked", "found"),
    [
        (0.20000000298, "0.2", True),
        (True, "on", True),
        ("PIECEWISE (1)", "piecewise", True),
        ("/models/a.json", "a.json", True),
        ("bfloat16", "float16", False),
        (None, "awq", False),
        (32768, "32k", None),
        (4, "auto", None),
    ],
)
def test_a_value_is_compared_as_the_engine_prints_it(shown, asked, found):
    assert holds(shown, asked) is found


@pytest.mark.parametrize(
    ("change", "verdict"),
    [(added("-tb", "2"), "pass"), (added("--swa-full"), "fail"), (added("--no-warmup"), "fail")],
)
def test_a_changed_flag_decides(change, verdict):
    assert ProofsCheck().judge([], Setup(LLAMA, LLAMA_CHANGED, changes=[change])).verdict == verdict


def test_an_unchanged_flag_that_is_ignored_only_warns():
    [proof] = SettingsDiff(LLAMA, LLAMA_CHANGED, [added("--swa-full")]).proofs()
    [passed] = of_run(Run(proofs=[proof], candidate=Side()))["proofs"]
    setup = Setup(LLAMA, LLAMA_CHANGED.model_copy(update={"proofs": [type(proof)(**passed)]}), changes=[UPGRADE])

    assert ProofsCheck().judge([], setup).verdict == "pass"
    assert any("swa_full is not supported" in warning for warning in ProofsCheck().warnings([], setup))


def test_production_is_not_held_to_a_proof_that_takes_a_baseline():
    changes = [added("--temp", "0.2"), added("env.LLAMA_ARG_ROPE_FREQ_BASE", "10000"), added("--no-jinja")]
    promoted = of_run(Run(proofs=SettingsDiff(LLAMA, LLAMA_CHANGED, changes).proofs(), candidate=Side()))

    assert [(proof["knob"], proof["status"]) for proof in promoted["proofs"]] == [
        ("--temp", "unproven"),
        ("--no-jinja", "unproven"),
    ]
    assert lost_proofs(promoted, promoted) == []


@pytest.mark.parametrize(("high", "others", "proven"), [(-0.2, [], True), (-0.05, [], False), (-0.2, [UPGRADE], False)])
def test_the_only_change_is_proven_by_a_clear_gain_in_speed(high, others, proven):
    change = added("env.OMP_PROC_BIND", "true")
    speed = Result("decode", "pass", "30% faster", estimate=-0.3, low=-0.4, high=high)

    found = proven_by_speed([change, *others], [proof_of(LLAMA, LLAMA, change)], [speed])

    assert [proof.status for proof in found or ()] == ["proven"] * proven


def test_a_canary_does_not_pass_a_flag_that_leaves_no_trace(bench):
    lane = bench.scripted_lane(args=["--jinja"])

    ignored, shown = (
        bench.canary(lane, options=["--only", "settings", *words])
        for words in (["--flag=--poll=0"], ["--set", "env.NOTE=a"])
    )

    assert ignored["changes"] == [{"setting": "--poll", "baseline": None, "candidate": "0"}]
    statuses = {proof["knob"]: proof["status"] for proof in ignored["proofs"]}
    assert (ignored["verdict"], statuses["--poll"], statuses["--jinja"]) == ("inconclusive", "unknown", "unproven")
    assert (shown["verdict"], named(shown["proofs"], "knob")["env.NOTE"]["status"]) == ("pass", "resolved")
    assert ignored["side_effects"] == shown["side_effects"] == []
