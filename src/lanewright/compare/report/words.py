"""Numbers in the words that the field uses."""

from __future__ import annotations

import math
from dataclasses import astuple

from lanewright.checks.result import Estimate, Gain, Quality

UNKNOWN = "unknown"
# The KL of Llama 3 8B's quants from its F16, with no importance matrix, from llama.cpp's perplexity README.
_PUBLISHED_KL = {"Q8_0": 0.0014, "Q6_K": 0.0055, "Q5_K_M": 0.011, "Q4_K_M": 0.031, "Q3_K_M": 0.10, "Q2_K": 0.45}
_ABOUT = 1.5  # a KL within this factor of a published one is about as far
_ALIKE = 1.25  # an interval that holds 1 and reaches farther than this shows only noise
_UNITS = {"tokens_per_second": "tokens/s", "seconds": "s"}
_GAIN_NAMES = {
    "kv_memory": "KV memory",
    "kv_pool": "KV pool",
    "first_token": "TTFT",
    "tuned": "fresh requests",
    "warm_prefill": "cached TTFT",
    "decode_shallow": "decode on a short prompt",
    "decode_deep": "decode on a long prompt",
    "typical_turn": "turn",
    "workload_speed": "your requests",
    "workload_arrivals": "your slowest requests",
    "workload_length": "your replies",
    "load": "replies under load",
    "reply_length": "replies",
    "thinking_length": "thinking",
}


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size_text(size: float) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{number(size / 2**20)} MiB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def estimate_text(found: Estimate, form: str, scale: float = 1, unit: str = "") -> str:
    """Format a value, then its interval if it has one yet."""
    value, low, high = (end if end is None else format(end * scale, form) for end in astuple(found))
    return f"{value}{unit}" if low is None or high is None else f"{value}{unit} [{low}, {high}]"


def kl_text(kl: Estimate) -> str:
    return estimate_text(kl, ".4f" if 0.00005 <= kl.estimate < 0.01 else ".3f")


def perplexity_text(change: Estimate) -> str:
    return estimate_text(change, "+z.1f", 100, "%")


def top_token_text(share: Estimate) -> str:
    return estimate_text(share, ".1f", 100, "%")


def alone(found: Estimate) -> Estimate:
    """Drop the interval, for a place that has no room for it."""
    return Estimate(found.estimate, None, None)


def quality_text(quality: Quality) -> str:
    measures = (
        ("KL", kl_text, quality.kl),
        ("perplexity", perplexity_text, quality.perplexity_change),
        ("same top token", top_token_text, quality.same_top_token),
    )
    return ", ".join(f"{name} {text(found)}" for name, text, found in measures if found)


def yardstick(kl: float) -> str:
    """Place a KL among published ones."""
    nearest = min(_PUBLISHED_KL, key=lambda name: abs(math.log(max(kl, 1e-9) / _PUBLISHED_KL[name])))
    if 1 / _ABOUT <= kl / _PUBLISHED_KL[nearest] <= _ABOUT:
        return f"about as far as {nearest} is from F16 on an 8B"
    closer = [name for name, published in _PUBLISHED_KL.items() if published < kl]
    farther = [name for name in _PUBLISHED_KL if name not in closer]
    if closer and farther:
        return f"between {closer[-1]}'s and {farther[0]}'s distance from F16 on an 8B"
    return f"{'farther' if closer else 'closer'} than {nearest} is {'from' if closer else 'to'} F16 on an 8B"


def pace_text(slowdown: float, is_rate: bool) -> str:
    """Word a change in time. A rate is 38% slower at 62% of the tokens/s; a wait, when it is 38% longer."""
    factor, word = (1 + slowdown, "slower") if slowdown >= 0 else (1 / max(1 + slowdown, 1e-6), "faster")
    if factor >= 2:
        return f"{factor:.1f}× {word}"
    return f"{abs(1 / (1 + slowdown) - 1 if is_rate else slowdown):.0%} {word}"


def amount_text(before: float, after: float, less: str, more: str) -> str:
    """Word a change in an amount, as in "47% less" or "2.0× more"."""
    if not before:
        return more
    ratio = after / before
    return f"{ratio:.1f}× {more}" if ratio >= 2 else f"{abs(ratio - 1):.0%} {more if ratio > 1 else less}"


def label_of(name: str) -> str:
    """Return what a reader calls a gain or a timed check."""
    return _GAIN_NAMES.get(name, name.replace("_", " "))


def is_timed(gain: Gain) -> bool:
    return gain.unit in _UNITS


def slowdown_of(gain: Gain) -> Estimate:
    return Estimate(1 / gain.ratio - 1, 1 / gain.high - 1, 1 / gain.low - 1 if gain.low else None)


def sides_text(gain: Gain) -> str:
    if gain.unit == "bytes":
        return f"{size_text(gain.baseline)} → {size_text(gain.candidate)}"
    return f"{number(gain.baseline)} → {number(gain.candidate)} {_UNITS.get(gain.unit, gain.unit)}"


def gain_direction(gain: Gain) -> str:
    near = gain.low >= 1 / _ALIKE and gain.high <= _ALIKE
    return "better" if gain.low > 1 else "worse" if gain.high < 1 else "alike" if near else "unclear"


def gain_text(gain: Gain) -> str:
    if is_timed(gain):
        return f"{sides_text(gain)}, time {estimate_text(slowdown_of(gain), '+z.0f', 100, '%')}"
    moved = gain.baseline != gain.candidate
    return sides_text(gain) + f", {amount_text(gain.baseline, gain.candidate, 'less', 'more')}" * moved
