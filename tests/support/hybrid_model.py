"""A tiny Qwen3-Next with seeded random weights: three gated delta net layers, then one of attention.

It writes nonsense, but vLLM sizes, caches and resumes its state as it does a real one's. Qwen3.5 has the same layers,
but vLLM cannot import it without torchvision.
"""

import json
import shutil
from pathlib import Path

import numpy as np

from lanewright.models.resolve import locate, resolve_model
from lanewright.progress import Progress
from tests.support.adapters import write_safetensors
from tests.support.workbench import ROOT, SMALL_MODEL

WIDTH, FEED, VOCABULARY, EXPERTS = 128, 128, 49_152, 2
HEADS, HEAD = 2, 64
STATE_HEADS, STATE_HEAD, KERNEL = 2, 128, 4
CONFIG = {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "eos_token_id": 2,
    "max_position_embeddings": 8192,
    "hidden_size": WIDTH,
    "num_hidden_layers": 4,
    "layer_types": [*["linear_attention"] * 3, "full_attention"],
    "num_attention_heads": HEADS,
    "num_key_value_heads": 1,
    "head_dim": HEAD,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": STATE_HEADS,
    "linear_key_head_dim": STATE_HEAD,
    "linear_value_head_dim": STATE_HEAD,
    "linear_conv_kernel_dim": KERNEL,
    "num_experts": EXPERTS,
    "num_experts_per_tok": EXPERTS,  # all of them, so that no rounding can choose another
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), FEED),
}


def _shapes():
    values = STATE_HEADS * STATE_HEAD
    convolved = 2 * STATE_HEAD + values
    recurrent = {"in_proj_qkvz": (convolved + values, WIDTH), "in_proj_ba": (2 * STATE_HEADS, WIDTH)}
    recurrent |= {"conv1d": (convolved, 1, KERNEL), "norm": (STATE_HEAD,), "out_proj": (WIDTH, values)}
    recurrent |= {"A_log": (STATE_HEADS,), "dt_bias": (STATE_HEADS,)}
    attention = {"q_proj": (2 * HEADS * HEAD, WIDTH), "k_proj": (HEAD, WIDTH), "v_proj": (HEAD, WIDTH)}
    attention |= {"o_proj": (WIDTH, HEADS * HEAD), "q_norm": (HEAD,), "k_norm": (HEAD,)}
    expert = {"gate_proj": (FEED, WIDTH), "up_proj": (FEED, WIDTH), "down_proj": (WIDTH, FEED)}
    experts = ("shared_expert", *(f"experts.{number}" for number in range(EXPERTS)))

    yield from {"model.embed_tokens": (VOCABULARY, WIDTH), "model.norm": (WIDTH,)}.items()
    yield "lm_head", (VOCABULARY, WIDTH)
    for at, kind in enumerate(CONFIG["layer_types"]):
        parts = {"linear_attn.": recurrent} if kind == "linear_attention" else {"self_attn.": attention}
        parts |= {"": {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}}
        parts |= {"mlp.": {"gate": (EXPERTS, WIDTH), "shared_expert_gate": (1, WIDTH)}}
        parts |= {f"mlp.{name}.": expert for name in experts}
        for part, shapes in parts.items():
            yield from ((f"model.layers.{at}.{part}{name}", shape) for name, shape in shapes.items())


def write(folder):
    """Write the model, with the small model's tokenizer and chat template."""
    folder.mkdir()
    small = Path(resolve_model(locate(SMALL_MODEL, "safetensors", ROOT), {}, Progress()).argument)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(small / name, folder / name)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    random, tensors = np.random.default_rng(0), {}
    for name, shape in _shapes():
        values = random.standard_normal(shape, np.float32) / shape[-1] ** 0.5
        if name.endswith("A_log"):
            values -= 6  # a slow decay, so that the state still holds what came a cache block ago
        tensors[name if name.endswith(("A_log", "dt_bias")) else f"{name}.weight"] = values
    write_safetensors(folder / "model.safetensors", tensors, "BF16")
    return folder
