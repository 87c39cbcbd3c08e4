"""The knobs of an SGLang command line, where they are more than one flag and its value."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from lanewright.engines.knob import GivenFlags, ProposedKnobs
from lanewright.engines.sglang.knobs import KNOBS, NO_RADIX_CACHE

PROGRAM = r"(\S*/)?(sglang serve|python[\d.]*( -u)? -m sglang\.launch_server)"
IMAGE = r"sglang"


def knobs_of(given: GivenFlags) -> Iterator[ProposedKnobs]:
    for name in ("max_context", "kv_cache_tokens"):
        flag = KNOBS[name].flag
        if size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)(k|M|Ki|Mi)", " ".join(given.get(flag, ()))):
            yield {name: int(Decimal(size[1]) * {"k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}[size[2]])}, (flag,)
    if given.get(NO_RADIX_CACHE) == ():
        yield {"prefix_caching": False}, (NO_RADIX_CACHE,)
    drafting = (knob for knob in KNOBS.values() if "speculation" in (knob.name, knob.part_of))
    named = {knob.name: knob.flag for knob in drafting if len(given.get(knob.flag, ())) == 1}
    if "speculation" in named:
        yield {name: given[flag][0] for name, flag in named.items()}, tuple(named.values())
