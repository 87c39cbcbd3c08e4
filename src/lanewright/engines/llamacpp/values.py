"""The values that llama.cpp's flags are known to take, up to 1.0, and what its log and its memory count in."""

from __future__ import annotations

from lanewright.engines.flags import SupportedFlags
from lanewright.engines.knob import Choices

CONTEXT_PADDING = 256
USUAL_SLOTS = 4  # which share one cache, when --parallel is left to the engine
PER_SLOT = "--kv-unified-per-slot"
# A quantised block is 32 values with their scale.
CACHE_BITS: dict[str, float] = {"f32": 32, "f16": 16, "bf16": 16, "f8_e4m3": 8}
CACHE_BITS |= {"q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
CACHE_TYPES = Choices("--cache-type-k", tuple(CACHE_BITS), foreign=("auto", "fp8"), paired=True)
USUAL_CACHE_TYPE = "f16"


def cache_halves(value: str | None) -> tuple[str | None, str | None]:
    """Return the types of K and V in a value of kv_cache_dtype."""
    k, _, v = (value or "").partition("/")
    return k or None, v or k or None


def method_of(spec_type: str) -> str:
    """Return the knob's name for a --spec-type: the same as vLLM's, where both have it."""
    name = spec_type.replace("_", "-")
    return {"ngram-simple": "ngram", "draft-simple": "draft"}.get(name) or name.removeprefix("draft-")


def spec_type_of(method: str, dialect: SupportedFlags) -> str | None:
    """Return None where the build has no word for the method, and needs none."""
    if method == "none":
        return "none" if dialect.has("--spec-type") else None
    if method == "draft":  # in older builds, naming a draft model turns it on
        return "draft-simple" if dialect.offers("--spec-type", "draft-simple") else None
    if method == "ngram":
        return "ngram-simple"
    return method if method.startswith("ngram") or method in dialect.choices("--spec-type") else f"draft-{method}"


METHODS = Choices(
    "--spec-type",
    (
        *("none", "ngram", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"),
        *("draft", "mtp", "eagle3", "dflash", "dflash2", "dspark", "lilicorr"),
    ),
    spec_type_of,
)
