"""Placement, judged on logs from a real GPU."""

import pytest

from lanewright.checks.settings import judge_placement
from tests.support.captured import evidence_of

ALL, CROWDED, HIDDEN = (f"llamacpp-7700-cuda-{name}" for name in ("auto", "fit", "hidden"))
PARTIAL, EXPERTS_IN, EXPERTS_OUT = (f"llamacpp-9222-vulkan-{name}" for name in ("partial", "moe", "experts"))


def judged(baseline, candidate, *, same_model=True, edit=lambda log: log):
    sides = evidence_of(baseline), evidence_of(candidate, edit=edit)
    return judge_placement(*(side.capacity.placement for side in sides), False, same_model)


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict", "words"),
    [
        (ALL, ALL, "pass", "the weights are on the GPU"),
        (ALL, HIDDEN, "fail", "fell back to the CPU"),
        (ALL, CROWDED, "fail", "moved weights to the CPU"),
        (ALL, PARTIAL, "pass", "some layers"),
        (EXPERTS_IN, EXPERTS_OUT, "pass", "on the GPU"),
        (CROWDED, CROWDED, "pass", "the engine chose"),
        (PARTIAL, CROWDED, "pass", "the engine chose"),
        (HIDDEN, CROWDED, "pass", "the engine chose"),
    ],
)
def test_only_a_move_to_the_cpu_that_nobody_asked_for_fails(baseline, candidate, verdict, words):
    check = judged(baseline, candidate)

    assert check.verdict == verdict
    assert words in check.summary


def test_a_larger_model_that_does_not_fit_fails_by_its_layers():
    check = judged(ALL, CROWDED, same_model=False)

    assert check.verdict == "fail"
    assert "offloaded 25/31 layers" in check.evidence


@pytest.mark.parametrize(("same_model", "verdict"), [(True, "fail"), (False, "pass")])
def test_experts_that_the_engine_moved_by_itself_show_only_in_the_weights(same_model, verdict):
    def unasked(log):
        return log.replace("no changes needed", "filling dense-only layers back-to-front:")

    assert judged(EXPERTS_IN, EXPERTS_OUT, same_model=same_model, edit=unasked).verdict == verdict


def test_a_model_that_was_only_shared_out_again_is_not_short_of_room():
    def edit(log):
        return log.replace("offloaded 25/31", "offloaded 31/31")

    assert evidence_of(CROWDED, edit=edit).capacity.placement.crowded is None


def test_a_candidate_squeezed_off_the_gpu_is_told_about_memory():
    check = judged(ALL, CROWDED, edit=lambda log: log.replace("CUDA0 model buffer", "CPU model buffer"))

    assert (check.verdict, check.remedy.split(";")[0]) == ("fail", "ask for less memory")
