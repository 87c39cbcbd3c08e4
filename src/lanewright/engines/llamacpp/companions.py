"""The files that llama.cpp fetches beside a hub GGUF when it is given -hf. Lanewright gives it a path instead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lanewright.engines.flags import last_value, mentions
from lanewright.lane import Lane
from lanewright.models.resolve import companion, locate
from lanewright.progress import Progress

WITH_PROJECTOR = "--mmproj-auto"  # llama.cpp's own flag for what -hf does by default
OWN_PROJECTOR = ("-mm", "--mmproj", "-mmu", "--mmproj-url", "--no-mmproj", "--no-mmproj-auto")
OWN_DRAFT = ("-md", "--model-draft", "--spec-draft-model", "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf")
_DRAFT_KINDS = ("mtp", "eagle3", "dflash", "dspark")


def companions(lane: Lane, knobs: Mapping[str, Any], fetching: Progress | None) -> Iterator[tuple[str, Path]]:
    """Yield the flag and the file for the projector and the draft that the lane asks for, if the hub has them."""
    wanted = {}
    if mentions(lane.args, WITH_PROJECTOR) and not mentions(lane.args, *OWN_PROJECTOR):
        wanted["--mmproj"] = "mmproj"
    method = f"{knobs.get('speculation')} {last_value(lane.args, '--spec-type')}"
    kinds = [kind for kind in _DRAFT_KINDS if kind in method]
    if kinds and "draft_model" not in knobs and not mentions(lane.args, *OWN_DRAFT):
        wanted["--model-draft"] = f"{kinds[0]}-"
    for flag, keyword in wanted.items():
        if path := companion(locate(lane.model, "gguf", lane.folder), keyword, lane.env, fetching):
            yield flag, path
