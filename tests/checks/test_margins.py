from dataclasses import replace
from random import Random

import pytest

from lanewright.lane import Gate
from lanewright.search.margins import Observed, calibration
from lanewright.stats import power


def observed(role, distance=0.0, jitter=0.02, slower=0):
    random, samples = Random(0), []

    def add(probe, trial, baseline, candidate):
        for side, reading in (("baseline", baseline), ("candidate", candidate)):
            samples.append({"probe": probe, "trial": trial, "side": side, "reading": reading})

    for trial in range(16):
        add("typical_turn", trial, {"seconds": 1}, {"seconds": random.lognormvariate(slower, jitter)})
    add("fidelity", 0, *({"readings": [{"tops": [{"a": chance}] * 16}] * 6} for chance in (0.9, 0.9 - distance)))
    add("recall", 0, {"scores": [1] * 24}, {"scores": [1] * 24})
    return Observed(role, f"{role} {distance}", "run", [], samples)


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(power, "_DRAWS", 10)
    monkeypatch.setattr(power, "_STEPS", 1)


def by_setting(found):
    return {each["setting"]: each for each in found.noise}


@pytest.mark.parametrize(
    ("gate", "setting", "least", "most"), [(Gate(), "kl", 0.037, 0.22), (Gate(distance=0.05), "distance", 0.12, 0.3)]
)
def test_the_suggested_margin_lies_between_the_harmless_and_the_harmful(gate, setting, least, most):
    found = calibration([observed("itself"), observed("harmless", 0.08), observed("harmful", 0.3)], gate, False)

    assert (found.verdict, found.gate.keys()) == ("pass", {"slowdown", setting, "recall_drop"})
    assert least <= found.gate[setting] < most
    assert [change["caught_by"] for change in found.cells] == [[], [], ["fidelity"]]
    Gate(**found.gate)


def test_a_harmful_change_that_no_margin_can_catch_is_a_warning():
    found = calibration([observed("itself"), observed("harmless", 0.08), observed("harmful", 0.09)], Gate(), False)

    assert found.verdict == "inconclusive"
    assert "would not catch harmful 0.09" in found.warnings[0]


def test_a_noisier_lane_gets_a_wider_margin_and_sees_less(monkeypatch):
    monkeypatch.setattr(power, "_STEPS", 9)
    quiet, noisy = (
        by_setting(calibration([observed("itself", jitter=j)], Gate(), False))["slowdown"] for j in (0.01, 0.4)
    )

    assert quiet["suggested_margin"] == 0.05 < 0.2 < noisy["suggested_margin"]
    assert quiet["smallest_caught"] == pytest.approx(0.22, abs=0.01), "the margin, and what boots may differ by"
    assert noisy["smallest_caught"] > 0.3


def test_a_slowdown_is_caught_only_where_it_was_called_harmful():
    found = calibration(
        [observed("itself"), observed("harmless", slower=1), observed("harmful", slower=1)], Gate(), False
    )

    assert (found.verdict, [change["caught_by"] for change in found.cells]) == ("pass", [[], [], ["typical_turn"]])


def test_a_harmless_change_that_fails_a_check_is_a_warning():
    leaky = replace(observed("harmless"), failed=["tags"])

    found = calibration([observed("itself"), leaky, observed("harmful", 0.3)], Gate(), False)

    assert (found.verdict, found.warnings) == ("inconclusive", ["harmless 0.0 should pass, but fails tags"])


def test_a_harmless_change_that_could_not_be_measured_is_no_pass():
    lost = replace(observed("harmless"), samples=[])

    found = calibration([observed("itself"), lost, observed("harmful", 0.3)], Gate(), False)

    assert (found.verdict, found.cells[1]["losses"]["kl"]) == ("inconclusive", None)
    assert found.warnings[0].startswith("harmless 0.0 could not be measured")


def test_a_margin_that_could_not_be_measured_stays_in_the_gate_that_is_pasted():
    itself = observed("itself")
    itself = replace(itself, samples=[sample for sample in itself.samples if sample["probe"] != "recall"])

    assert calibration([itself], Gate(recall_drop=0.02), False).gate["recall_drop"] == 0.02


def test_the_speed_margin_suits_the_noisiest_of_the_three_times():
    def with_prefill(seconds):
        samples = [
            {"probe": "typical_turn", "trial": trial, "side": side, "reading": {"seconds": 1, "prefill_seconds": each}}
            for trial in range(16)
            for side, each in (("baseline", 1), ("candidate", seconds(trial)))
        ]
        return calibration([Observed("itself", "itself", "run", [], samples)], Gate(), False).gate["slowdown"]

    assert with_prefill(lambda _: 1) == 0.05 < 0.15 < with_prefill(lambda trial: Random(trial).lognormvariate(0, 0.4))
