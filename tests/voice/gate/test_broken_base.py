"""An adapter whose samples mostly loop is not excused by a base model that loops as often."""

import pytest

from lanewright.voice.gate.judge import judge_damage
from lanewright.voice.gate.rule import rule_for
from tests.support.authors import moor_pairs


@pytest.mark.parametrize(("looping", "verdict"), [(4, "pass"), (40, "inconclusive")])
def test_looping_as_often_as_the_base_passes_only_if_that_is_seldom(tmp_path, looping, verdict):
    faults = {"loops": [number < looping for number in range(40)]}

    findings = judge_damage(rule_for(moor_pairs(tmp_path, 40), {}), faults, faults)

    assert [each.check.verdict for each in findings if each.check.name == "loops"] == [verdict]
