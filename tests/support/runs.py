"""Runs made by hand, for the tests of how one is worded. Their figures are invented."""

from lanewright.checks.result import Estimate, Gain, Quality, Result
from lanewright.compare.run import Run, SeriesPlace
from lanewright.config.diff import Change
from lanewright.servers.proofs import Proof
from lanewright.servers.side import Side, SideModel

MIB = 2**20
SAME = Quality(
    "same", Estimate(0.003, 0.0024, 0.0038), Estimate(0.002, -0.003, 0.007), Estimate(0.973, 0.96, 0.98), trades=("kv",)
)
WORSE = Quality(
    "worse", Estimate(0.187, 0.16, 0.21), Estimate(0.206, 0.17, 0.24), Estimate(0.801, 0.78, 0.82), trades=("model",)
)


def loss(name, verdict, estimate, reach=0.02, margin=0.15):
    return Result(
        name, verdict, f"{name}'s own summary", None, None, estimate, estimate - reach, estimate + reach, margin, 8
    )


def rate(name, before, after):
    return Gain(name, "tokens_per_second", before, after, *(after / before * each for each in (1, 0.98, 1.02)))


def proof(knob, value, status="proven", evidence="log line 262: K (q8_0), V (q8_0)", remedy=None):
    return Proof(knob, value, f"--{knob} {value}", value, status, evidence, remedy)


def run_with(*checks, **fields):
    """A canary of a q8_0 cache that passes. `checks` replace those of their names."""
    usual = [
        *(Result(name, "pass", f"{name} holds") for name in ("boot", "proofs", "health", "chat", "streaming")),
        Result("vision", "skipped", "in the baseline too, images are refused"),
        Result("fidelity", "skipped", "the change is a trade, so its price is judged"),
        loss("likelihood", "pass", 0.002, 0.005, 0.05),
        loss("prefill", "pass", 314 / 286 - 1),
        loss("decode", "pass", 0.01),
    ]
    unchanged = [proof("threads", 2, evidence="n_threads = 2"), proof("--swa-full", True, "unproven")]
    kept = {
        "id": "20260101-0000abcd",
        "lane": "chat",
        "state": "finished",
        "verdict": "pass",
        "changes": [Change(setting="kv_cache_dtype", baseline="f16", candidate="q8_0")],
        "proofs": [*unchanged, proof("kv_cache_dtype", "q8_0")],
        "baseline_proofs": [*unchanged, proof("kv_cache_dtype", "f16")],
        "checks": list({check.name: check for check in (*usual, *checks)}.values()),
        "quality": SAME,
        "gains": [
            Gain("kv_pool", "tokens", 4096, 4096, 1, 1, 1),
            Gain("kv_memory", "bytes", 90 * MIB, 47.8 * MIB, *[90 / 47.8] * 3),
            rate("prefill", 314, 286),
            rate("decode_deep", 41, 40.6),
        ],
        "gate": {"confidence": 0.95},
        "baseline": Side(),
        "candidate": Side(),
    }
    return Run(**kept | fields)


def quant_run(name, mib, *checks, **fields):
    """One candidate of `compare f16.gguf …`."""

    def side(file, size):
        model = SideModel(name=f"/models/{file}", digest=f"sha256:{file}")
        return Side(model=model, settings={"name": "f16"}, weights_bytes=size * MIB, kv_bytes=90 * MIB)

    kept = {
        "id": f"20260101-{mib:08x}",
        "kind": "compare",
        "changes": [Change(setting="model", baseline="/models/f16.gguf", candidate=f"/models/{name}")],
        "proofs": [],
        "baseline_proofs": [],
        "gains": [rate("prefill", 314, 286), rate("decode_deep", 41, 8200 / mib)],
        "series": SeriesPlace(kind="compare", id="1", cell=0, cells=3, set=[f"/models/{name}"]),
        "baseline": side("f16.gguf", 258),
        "candidate": side(name, mib),
    }
    return run_with(*checks, **kept | fields)
