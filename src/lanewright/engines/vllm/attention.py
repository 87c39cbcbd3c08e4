"""Which attention backend vLLM uses. Up to 0.32 the worker names it; 0.36 does so only in its debug log."""

from __future__ import annotations

from lanewright.engines.evidence import Evidence, Reading, from_hit, quotes
from lanewright.engines.vllm.values import COMMON_BACKENDS

# Lines about MoE and vision backends are worded much the same.
_CHOSEN = (
    r"Using (?:AttentionBackendEnum\.)?([A-Z][A-Z0-9_]+) "
    r"(?:attention backend|backend(?:\.$| \(selected via| out of potential backends))"
)
# What a backend logs as it is set up for a layer.
_OWN_LINES = {"FLASH_ATTN": r"Using FlashAttention version \d", "FLASHINFER": r"FlashInfer resolved query dtypes"}
_RUNS_AS = {"CAKE": "FLASHINFER"}


def attention_backend(requested: str, evidence: Evidence) -> Reading | None:
    log = evidence.log
    wanted = _RUNS_AS.get(requested, requested)
    # The CPU platform has one backend for ordinary attention, and names it only by refusing the others.
    cpu = log.first(r"Cannot use \S+ backend on CPU") or log.first(r"(?<=, )device_config=cpu")
    reading = (
        from_hit(log.first(_CHOSEN), str)
        or (Reading("CPU_ATTN", quotes(cpu)) if cpu else None)
        or _from_config(wanted, evidence)
        or _from_own_lines(wanted, evidence)
    )
    if reading and reading.status is None and wanted in ("AUTO", reading.observed):
        return reading.marked("proven")
    return reading


def _from_config(wanted: str, evidence: Evidence) -> Reading | None:
    """Read the backend from the resolved config. One that is still set there is used, or the boot fails."""
    if "attention_config.backend" not in (evidence.fact("/server_info") or {}):
        return None
    value = evidence.fact("/server_info", "attention_config.backend")
    lines: tuple[str, ...] = (f"/server_info: attention_config.backend = {value}",)
    if value is None:
        return Reading("AUTO", lines, "unknown" if wanted.endswith("_MSA") else None)  # those choose only one kernel
    name = _name_of(str(value), wanted)
    if fallback := evidence.log.first(r"Selected backend \S+ is incompatible with this layer"):
        lines = (*lines, fallback.quote)
    return Reading(name or value, lines, None if name else "unknown")


def _name_of(value: str, wanted: str) -> str | None:
    """Return a backend's name from the path of its class, whose module mostly has that name."""
    *modules, last = value.split(".")
    if last.isupper():
        return last
    if modules and modules[-1].upper() in COMMON_BACKENDS:
        return modules[-1].upper()
    spelt = value.upper().replace("DEEPSEEK_", "DS").replace("_", "")
    is_variant = wanted not in COMMON_BACKENDS and all(word in spelt for word in wanted.split("_"))
    return wanted if is_variant else None


def _from_own_lines(wanted: str, evidence: Evidence) -> Reading | None:
    """Read the backend from its own log lines. Another's show nothing, since a draft model chooses its own."""
    hit = evidence.log.first(_OWN_LINES[wanted]) if wanted in _OWN_LINES else None
    others = any(evidence.log.first(line) for name, line in _OWN_LINES.items() if name != wanted)
    return Reading(wanted, quotes(hit)) if hit and not others else None
