"""A knob that can hold any of an engine's options needs the same permission as the flag that it fills."""

import pytest

from lanewright.operator.policy import NotAllowedError
from tests.operator.test_canary_policy import VLLM, container, prepared

CHANGE = {"knobs": {"speculation": "ngram", "speculative_options": {"code_revision": "refs/pr/1"}}}


def test_speculative_options_need_the_lanes_permission():
    with pytest.raises(NotAllowedError, match="speculative_options"):
        prepared(VLLM, CHANGE)

    allowed = prepared(VLLM | {"canaries": {"args": ["--speculative-config"]}}, CHANGE)
    assert "refs/pr/1" in " ".join(container(allowed)["args"])
