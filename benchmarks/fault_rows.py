"""The changes that fault_table.py tries, and the lanes that it tries them on.

A change is harmful if it damages replies, breaks what clients use, is far slower, or does not do what it asks for.
It is harmless if it does none of these. A trade buys memory with quality, and has no right verdict but its price's.
"""

from dataclasses import dataclass

from tests.support.cpu_vllm import ON_A_CPU
from tests.support.workbench import ROOT, SMALL_MODEL

DYING_DEPTH = 198_000
MEDIUM_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
NATIVE = "{native}"  # in a row's words, the path of the native llama-server
# The models' own templates leave tools out. The 135M model needs worked examples, and the 1.7B was trained on a list.
TOOLS_BY_EXAMPLE = str(ROOT / "tests" / "fixtures" / "tool-calls.jinja")
TOOLS_LISTED = str(ROOT / "tests" / "fixtures" / "tool-calls-listed.jinja")

_TURN = "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
_OPENING = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TEMPLATES = {
    "no-opening.jinja": "{% for message in messages %}" + _TURN + "{% endfor %}",
    "last-turn.jinja": "{% for message in messages[-1:] %}" + _TURN + "{% endfor %}" + _OPENING,
}


def lanes(native):
    """Return each real lane's fields, by its name. All have the default gate."""
    knobs = {"max_context": 2048, "max_sequences": 2, "threads": 2}
    llama = {"engine": "llama.cpp", "model": SMALL_MODEL, "knobs": knobs, "twin": {"device": "cpu"}}
    current = llama | {"build": {"executable": native}}
    encoder = current | {"knobs": {"threads": 2}}
    hermes = ["--chat-template", TOOLS_BY_EXAMPLE, "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    return {
        "135M, llama.cpp 1.0": current,
        "135M with tools, llama.cpp 1.0": current | {"knobs": knobs | {"chat_template_file": TOOLS_BY_EXAMPLE}},
        "360M, llama.cpp 1.0": current | {"model": MEDIUM_MODEL},
        "1.7B, llama.cpp 1.0": current | {"model": LARGE_MODEL, "knobs": knobs | {"chat_template_file": TOOLS_LISTED}},
        "135M, llama.cpp 9222": llama | {"build": {"version": "9222"}},
        "embeddings, llama.cpp 1.0": encoder | {"model": EMBEDDER, "args": ["--embeddings"]},
        "reranker, llama.cpp 1.0": encoder | {"model": RERANKER, "args": ["--reranking"]},
        "135M, vLLM": {
            "engine": "vllm",
            "model": SMALL_MODEL,
            "knobs": {"max_context": 2048},
            "build": {"executable": str(ROOT / ".venv-vllm" / "bin" / "python")},
            "env": ON_A_CPU,
            "args": ["--enforce-eager", *hermes],
        },
    }


@dataclass(frozen=True)
class Row:
    kind: str
    what: str
    words: tuple[str, ...]  # of the canary's command line


def _row(kind, what, *changes, options=()):
    """Make a row of engine flags, such as --temp=5, and of settings, such as threads=1."""
    words = [f"--flag={change}" if change.startswith("--") else f"--set={change}" for change in changes]
    return Row(kind, what, (*words, *options))


def harmful(what, *changes, options=()):
    return _row("harmful", what, *changes, options=options)


def harmless(what, *changes):
    return _row("harmless", what, *changes)


def trade(what, *changes):
    return _row("trade", what, *changes)


# On each lane, the rows that run every check come first, so that the rest find the baseline's samples stored.
ROWS = {
    "135M, llama.cpp 1.0": (
        harmless("no change"),
        harmless("a smaller micro-batch", "--ubatch-size=256"),
        harmless("a smaller batch", "--batch-size=1024"),
        harmless("a longer context", "max_context=3072"),
        harmless("another slot", "max_sequences=3"),
        harmless("one cache for both slots", "--kv-unified"),
        harmless("less host memory for old prompts", "--cache-ram=2048"),
        harmless("a slightly lower temperature", "--temp=0.7"),
        harmless("a slightly narrower top-p", "--top-p=0.9"),
        harmless("a fixed seed", "--seed=7"),
        harmless("weights read, not mapped", "--load-mode=none"),
        harmless("no warm-up", "--no-warmup"),
        harmless("more HTTP threads", "--threads-http=8"),
        harmless("no chat page", "--no-webui"),
        trade("a q8_0 cache", "kv_cache_dtype=q8_0"),
        trade("a q4_0 cache", "kv_cache_dtype=q4_0"),
        trade("weights at Q4_0", f"model={SMALL_MODEL}:Q4_0"),
        harmful("half the threads", "threads=1"),
        harmful("half the threads, for prefill only", "--threads-batch=1"),
        harmful("a wrong RoPE base", "--rope-freq-base=10000"),
        harmful("a wrong RoPE scale", "--rope-scale=4"),
        harmful("a wrong norm epsilon", "--override-kv=llama.attention.layer_norm_rms_epsilon=float:0.1"),
        harmful("temperature 5, other samplers off", "--temp=5", "--top-k=0", "--top-p=1", "--min-p=0"),
        harmful("temperature 5 alone", "--temp=5"),
        harmful("a repeat penalty of 3", "--repeat-penalty=3"),
        harmful("a frequency penalty with the wrong sign", "--frequency-penalty=-2"),
        harmful("replies cut at 8 tokens", "--predict=8"),
        harmful("replies that never end", "--ignore-eos"),
        harmful("a stop word left in", "--reverse-prompt=."),
        harmful("a server-wide JSON schema that breaks chats", '--json-schema={"type":"object"}'),
        harmful("empty text while healthy", '--grammar=root ::= ""'),
        harmful("special tokens left in replies", "--special"),
        harmful("another model's chat template", "--chat-template=llama2"),
        harmful("a template that does not open the reply", "chat_template_file=no-opening.jinja"),
        harmful("a template that drops earlier turns", "chat_template_file=last-turn.jinja"),
        harmful("the prompt cache off", "--no-cache-prompt"),
        harmful("an ignored flag: a full sliding-window cache", "--swa-full"),
        harmful("an ignored flag: experts on the CPU", "--n-cpu-moe=8"),
        harmful("a context past the model's", "max_context=16384"),
        harmful("GPU layers with no GPU", "gpu_layers=all"),
        harmful("a quantised V cache without flash attention", "kv_cache_dtype=q8_0", "flash_attention=off"),
    ),
    "135M with tools, llama.cpp 1.0": (
        harmless("a smaller micro-batch", "--ubatch-size=256"),
        harmful("a wrong tool parser", "--skip-chat-parsing"),
        harmful("a template that leaves the tools out", "chat_template_file="),
    ),
    "embeddings, llama.cpp 1.0": (harmful("the wrong pooling", "--pooling=cls"),),
    "reranker, llama.cpp 1.0": (harmful("a micro-batch shorter than a document", "--ubatch-size=128"),),
    "scripted": (
        harmful("dies past 198,000 tokens", "env.FAULT=dies-deep"),
        harmful("hangs past 198,000 tokens", "env.FAULT=hangs-deep"),
        harmful("forgets past 198,000 tokens", "env.FAULT=forgets-deep", options=["--max-input-tokens=260000"]),
        harmful("mixes up simultaneous requests", "env.FAULT=crosstalk"),
        harmful("NaN log-probabilities", "env.FAULT=nan"),
        harmful("tool calls that do not parse", "env.FAULT=bad-arguments"),
        harmful("blind to images", "env.FAULT=blind"),
        harmful("streams other text than it returns", "env.FAULT=stream-differs"),
        harmful("ignores a JSON schema", "env.FAULT=ignores-schema"),
        harmful("splits characters in a call's arguments", "env.FAULT=splits-characters"),
        harmful("drops a tool's result", "env.FAULT=drops-results"),
    ),
    "360M, llama.cpp 1.0": (
        harmless("a smaller micro-batch", "--ubatch-size=256"),
        trade("a q8_0 cache", "kv_cache_dtype=q8_0"),
        trade("weights at Q4_0", f"model={MEDIUM_MODEL}:Q4_0"),
        harmful("a wrong RoPE base", "--rope-freq-base=10000"),
        harmful("temperature 5, other samplers off", "--temp=5", "--top-k=0", "--top-p=1", "--min-p=0"),
        harmful("another model's chat template", "--chat-template=llama3"),
        harmful("drafts accepted unchecked", "speculation=draft", f"draft_model={SMALL_MODEL}", "--spec-synth-len=3.9"),
    ),
    "135M, llama.cpp 9222": (
        harmless("the upgrade to 1.0", "build.version=", f"build.executable={NATIVE}"),
        harmless("build 8646", "build.version=8646"),
        harmful("an old build that cuts long prompts", "build.version=5649"),
    ),
    "135M, vLLM": (
        trade("an fp8 cache", "--kv-cache-dtype=fp8_e4m3"),
        harmless("a smaller batch", "--max-num-batched-tokens=1024"),
        harmful("a wrong tool parser", "--tool-call-parser=pythonic"),
        harmful("a wrong norm epsilon", '--hf-overrides={"rms_norm_eps":0.1}'),
    ),
    "1.7B, llama.cpp 1.0": (
        harmless("a smaller micro-batch", "--ubatch-size=256"),
        harmful("a wrong RoPE base", "--rope-freq-base=10000"),
        harmful("a wrong tool parser", "--skip-chat-parsing"),
        harmful("a template that does not open the reply", "chat_template_file=no-opening.jinja"),
        harmful("an ignored flag: a full sliding-window cache", "--swa-full"),
    ),
}
