"""What real engines showed, and what each capture must prove."""

import json
from dataclasses import replace
from pathlib import Path

from lanewright.engines.base import Build
from lanewright.engines.evidence import Evidence, Repeat
from lanewright.engines.log import EngineLog
from lanewright.engines.registry import ENGINES
from lanewright.lane import Lane
from lanewright.models.resolve import Model
from lanewright.servers.launch.launch import Launch
from lanewright.servers.profile import Profile, Weights
from lanewright.servers.proofs import prove

FIXTURES = Path(__file__).parents[1] / "fixtures"

# Only a capture that shows a knob failing is listed. Every other knob of every capture must be proven.
_FAULTS = {
    "llamacpp-9222-tuned": {"lora": ("unknown", ["/lane/zero.gguf"])},
    "llamacpp-9222-adapters": {"lora": ("inert", ["/lane/zero.gguf"])},
    "llamacpp-9222-ignored": {
        "max_context": ("overridden", 8192),
        "gpu_layers": ("overridden", 0),
        "cpu_expert_layers": ("inert", 0),
        "tensor_split": ("inert", None),
        "micro_batch_tokens": ("overridden", 128),
        "speculation": ("inert", "none"),
    },
    "llamacpp-9222-vulkan-partial": {"tensor_split": ("overridden", [1.0, 0.0])},
    "llamacpp-7700-cuda-hidden": {"gpu_layers": ("overridden", 0)},
    "llamacpp-5649": {"gpu_layers": ("overridden", 0), "speculative_tokens": ("unknown", None)},
    "ollama-0.24-ignored": {
        "max_context": ("overridden", 8192),
        "kv_cache_dtype": ("overridden", "f16"),
        "gpu_layers": ("overridden", 0),
        "parameters": ("resolved", {"temperature": 0.2, "stop": ["a b", "<|im_end|>"]}),
    },
    "vllm-0.32-hybrid-off": {"mamba_cache_mode": ("overridden", "none")},
    "sglang-1.0-tuned": {
        "max_context": ("overridden", 3000),
        "ssm_state_dtype": ("inert", "float32"),
        "scheduling_policy": ("inert", "lpm"),
        "memory_utilization": ("inert", 0.6),
    },
    "vllm-0.32-plain": {"adapters": ("unknown", {"voice": "/lane/peft"})},
    "vllm-0.32-tuned": {
        "ssm_state_dtype": ("inert", "float32"),
        "graph_capture_sizes": ("inert", []),
        "scheduling_policy": ("unknown", "priority"),
        "attention_backend": ("overridden", "CPU_ATTN"),
        "memory_utilization": ("inert", 0.3),
        "kv_cache_bytes": ("overridden", 1 << 30),
    },
}
NOT_PROVEN = {file.stem: {} for file in sorted(FIXTURES.glob("*.json")) if file.with_suffix(".log").exists()} | _FAULTS
# Captures that are read against another, as if this knob alone had changed.
BASELINES = {"llamacpp-9222-vulkan-experts": ("llamacpp-9222-vulkan-moe", "cpu_expert_layers")}


def engine_of(name):
    return next((engine for key, engine in ENGINES.items() if key in name), ENGINES["llama.cpp"])


def evidence_of(name, *, edit=lambda log: log, knobs=None, facts=None, baseline=None):
    engine, kept = engine_of(name), json.loads((FIXTURES / f"{name}.json").read_text())
    log = EngineLog.of(edit((FIXTURES / f"{name}.log").read_bytes().decode()).split("\n")).without(engine.echo)
    if name in BASELINES:
        other, changed = BASELINES[name]
        baseline = evidence_of(other, knobs={knob: value for knob, value in kept["knobs"].items() if knob != changed})
    facts = kept["facts"] | (facts or {})
    evidence = Evidence(knobs or kept["knobs"], log, facts, repeat=Repeat(**kept["repeat"]), baseline=baseline)
    return replace(evidence, capacity=engine.capacity(evidence))


def proofs_of(name, folder, **changes):
    """`folder` stands in for /lane, where a proof needs to read a file."""
    evidence, engine = evidence_of(name, **changes), engine_of(name)
    knobs = dict(evidence.knobs)
    if "chat_template_file" in knobs and not changes:
        (folder / "t.jinja").write_text(evidence.fact("/props", "chat_template"))
        knobs["chat_template_file"] = str(folder / "t.jinja")
    lane = Lane(name="x", engine=engine.name, model="m")
    launch = Launch(lane, engine, Build((), ""), Model("m"), knobs, {knob: [] for knob in knobs})
    return {proof.knob: proof for proof in prove(launch, evidence)}


def profile_of(name, *, edit=lambda log: log, facts=None):
    """The profile of a capture under flags/, as `inspect` would have made it."""
    name = f"flags/{name}"
    engine, evidence = engine_of(name), evidence_of(name, edit=edit, facts=facts)
    kept = json.loads((FIXTURES / f"{name}.json").read_text())
    return Profile(
        engine=engine.name,
        weights=Weights(name="chat"),
        capacity=evidence.capacity,
        knobs=evidence.knobs,
        settings=kept["settings"],
        settled=engine.settled(evidence),
        behaviour=kept["behaviour"],
        dismissed=engine.dismissed_in(evidence.log),
        received=engine.received_in(EngineLog.read(FIXTURES / f"{name}.log")),
    )
