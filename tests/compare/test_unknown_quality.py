"""Which skipped checks leave a run's quality unknown."""

import pytest

from lanewright.checks.result import Result
from lanewright.compare.verdict import unjudged

SAME_MODEL = {"likelihood": "the model is the same, so fidelity is judged instead"}
OTHER_MODEL = {"fidelity": "the model changes, so this is only reported: next-token distance 0.2"}


def doubt(skipped):
    return unjudged(Result(name, "skipped", text) for name, text in skipped.items())


@pytest.mark.parametrize(
    ("skipped", "words"),
    [
        (SAME_MODEL | {"fidelity": "the baseline gives no log-probabilities"}, "fidelity: the baseline gives no"),
        (OTHER_MODEL | {"likelihood": "the baseline refuses to score a text"}, "likelihood: the baseline refuses"),
        ({"fidelity": "the baseline gives logits, or other scores"}, "logits"),
        (SAME_MODEL | {"health": "in the baseline too, the reply has no text"}, "no text"),
        (OTHER_MODEL | {"generation": "cannot count", "recall": "recalls 0"}, "recalls 0"),
        (SAME_MODEL | {"truncation": "the baseline fails too"}, "truncation"),
    ],
)
def test_these_leave_quality_unknown(skipped, words):
    check = doubt(skipped)

    assert (check.verdict, words in check.evidence, bool(check.remedy)) == ("inconclusive", True, True)


@pytest.mark.parametrize("applies", [SAME_MODEL, OTHER_MODEL])
@pytest.mark.parametrize("lacking", ["recall", "generation", "vision", "full_context"])
def test_a_model_may_lack_one_skill(applies, lacking):
    assert doubt(applies | {lacking: "the baseline cannot either"}) is None
