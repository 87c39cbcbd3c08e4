"""Check that a Canary stays within what its Lane allows.

A twin has the Lane's secrets and volume, and its author may have no right to either. Another image, a flag or a
variable can each run code there, so the Lane must name them. Knobs are typed, and can do neither, but for a
free-form one, which counts as its flag.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from lanewright.config.diff import diff
from lanewright.engines.flags import options
from lanewright.errors import LanewrightError
from lanewright.operator import images
from lanewright.operator.launch import PodLaunch, references
from lanewright.operator.names import MODELS
from lanewright.operator.objects import VISIBLE
from lanewright.operator.spec import CanarySpec, LaneSpec

# No `..`, and nothing that an engine splits a list or an option at.
_IN_THE_VOLUME = re.compile(rf"{MODELS}(/(?!\.\.(/|$))[\w.@+-]+)+/?", re.ASCII)
_ADAPTER_NAME = re.compile(r"\w[\w./-]*", re.ASCII)
_NUMBER = re.compile(r"-[\d.]+")


class NotAllowedError(LanewrightError):
    """A Canary asks for something that its Lane does not allow."""

    def __init__(self, what: str, where: str, section: str | None) -> None:
        remedy = section and f"the Lane's owner can add it to spec.canaries.{section}"
        super().__init__(f"the Lane does not let a Canary {what}", where=f"spec.{where}", remedy=remedy)


def check_image(lane: LaneSpec, image: str, where: str) -> None:
    name = images.repository(image)
    if name != images.repository(lane.image) and not _matches(name, lane.canaries.images):
        raise NotAllowedError(f"run an image of {name}", where, "images")


def check_change(lane: LaneSpec, before: PodLaunch, after: PodLaunch) -> None:
    old, new = before.lane, after.lane
    check_image(lane, after.build.label, "change.image")
    if new.model != old.model:
        _check_model(lane, new.model, old.model, "change.model")
    for name, knob in after.engine.knobs.items():
        changed = knob.free_form and new.knobs.get(name) not in (None, old.knobs.get(name))
        if changed and knob.flag not in {option.flag for option in options(lane.canaries.args)}:
            raise NotAllowedError(f"change {name}, which is part of {knob.flag}", f"change.knobs.{name}", "args")
    for name, value in new.knobs.items():
        if after.engine.knobs[name].refers_to and value != old.knobs.get(name):
            for path in set(references(value)) - set(references(old.knobs.get(name))):
                _check_model(lane, path, old.model, f"change.knobs.{name}")
            for adapter in value if isinstance(value, dict) else ():
                if not _ADAPTER_NAME.fullmatch(adapter):  # it would be read as a flag
                    raise NotAllowedError(f"name an adapter {adapter!r:.60}", f"change.knobs.{name}", None)
    for name in (change.setting for change in diff(old.env, new.env)):
        if name not in lane.canaries.env:
            raise NotAllowedError(f"change the variable {name}", f"change.env.{name}", "env")
    fixed = [_without(side.args, lane.canaries.args) for side in (old, new)]
    if fixed[0] != fixed[1]:
        shared = set(fixed[0]) & set(fixed[1])
        words = [each for each in (*fixed[1], *fixed[0]) if each not in shared]
        what = f"change {words[0][0].partition('=')[0]!r:.60} in args" if words else "repeat or reorder args"
        raise NotAllowedError(what, "change.args", "args")


def _without(args: Sequence[str], allowed: Sequence[str]) -> list[tuple[str, ...]]:
    """Group args into flags with their values, and drop the flags that a Canary may change."""
    free, found = {option.flag for option in options(allowed)}, options(args)
    starts = [0, *(option.position for option in found), len(args)]
    flags = [None, *found]
    return [
        tuple(args[start:end])
        for option, start, end in zip(flags, starts[:-1], starts[1:], strict=True)
        if start < end and not (option and option.flag in free and not any(map(_could_be_a_flag, option.values)))
    ]


def _could_be_a_flag(value: str) -> bool:
    return value.startswith("-") and not _NUMBER.fullmatch(value)


def _check_model(lane: LaneSpec, name: str, own: str, where: str) -> None:
    # Another revision of a hub's repository may be anyone's pull request. Another quantisation is the same author's.
    requantised = not own.startswith("/") and name.partition(":")[0] == own.partition(":")[0] and "@" not in name
    climbs = ".." in name.split("/") or "," in name
    if not (_IN_THE_VOLUME.fullmatch(name) or requantised or (_matches(name, lane.canaries.models) and not climbs)):
        raise NotAllowedError(f"load {name!r:.80}, which is not a plain path under {MODELS}", where, "models")


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def place(lane: LaneSpec, canary: CanarySpec) -> tuple[str | None, str]:
    """Choose the twins' node and device. A named card bypasses the scheduler, so it may be production's."""
    home = lane.twin.node or lane.placement.node
    node, device = canary.node or home, canary.device or lane.twin.device
    if device != lane.twin.device and device not in lane.canaries.devices:
        raise NotAllowedError(f"use the device {device}", "device", "devices")
    if device not in ("auto", "cpu"):
        if any(name.startswith("amd.com/") for name in lane.resources.limits):
            remedy = "name a node, and its device plugin will choose a free card"
            raise LanewrightError("only NVIDIA cards can be named", where="spec.device", remedy=remedy)
        if home is None:
            remedy = "set twin.node in the Lane"
            raise LanewrightError(
                f"the Lane does not say which node has card {device}", where="spec.device", remedy=remedy
            )
        if node != home:
            raise NotAllowedError(f"use card {device} of any node but {home}", "node", None)
    if device == "auto" and lane.env.get(VISIBLE, "void") not in ("void", "none", ""):
        what = f"the Lane chooses its cards with {VISIBLE}, so a twin would share production's"
        raise LanewrightError(what, where="spec.device", remedy="set twin.device in the Lane")
    return node, device
