"""Tiny models with sliding-window and hybrid layers. They say nothing: they are for an engine to size."""

import gguf
import numpy as np

WIDTH, HEADS, KV_HEADS, HEAD, FEED, VOCABULARY = 128, 4, 2, 32, 64, 32
INNER, STATE, SSM_HEADS, KERNEL = 256, 128, 4, 4

_FEED = {"ffn_norm": [WIDTH], "ffn_gate": [FEED, WIDTH], "ffn_up": [FEED, WIDTH], "ffn_down": [WIDTH, FEED]}
_ATTENTION = {"attn_q": [WIDTH, WIDTH], "attn_output": [WIDTH, WIDTH]}
_ATTENTION |= {"attn_k": [KV_HEADS * HEAD, WIDTH], "attn_v": [KV_HEADS * HEAD, WIDTH]}
_MAMBA = {"ssm_in": [2 * INNER + 2 * STATE + SSM_HEADS, WIDTH], "ssm_conv1d": [INNER + 2 * STATE, KERNEL]}
_MAMBA |= {"ssm_dt.bias": [SSM_HEADS], "ssm_a": [SSM_HEADS, 1], "ssm_d": [SSM_HEADS, 1]}
_MAMBA |= {"ssm_norm": [1, INNER], "ssm_out": [WIDTH, INNER]}
_MAMBA |= {"ssm_conv1d.bias": [INNER + 2 * STATE]}  # llama.cpp loads a model without it, then crashes

# Configs, for vLLM to fill with random weights.
_TINY = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
_TINY |= {"head_dim": 64, "vocab_size": 1024, "max_position_embeddings": 8192, "dtype": "bfloat16"}
SLIDING = _TINY | {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text"}
SLIDING |= {"num_hidden_layers": 14, "sliding_window": 300, "query_pre_attn_scalar": 64}
HYBRID = _TINY | {"architectures": ["GraniteMoeHybridForCausalLM"], "model_type": "granitemoehybrid"}
HYBRID |= {"num_hidden_layers": 8}
HYBRID |= {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 2, "mamba_n_heads": 8, "mamba_d_head": 64}
HYBRID |= {"mamba_d_state": 128, "mamba_expand": 2, "mamba_d_conv": 4, "mamba_n_groups": 1}
HYBRID |= {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 256}


def _write(path, architecture, numbers, layers):
    writer = gguf.GGUFWriter(path, architecture)
    common = {"block_count": len(layers), "context_length": 8192, "embedding_length": WIDTH, "vocab_size": VOCABULARY}
    common |= {"feed_forward_length": FEED, "attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS}
    for key, value in (common | numbers).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")
    shapes = {"token_embd": [VOCABULARY, WIDTH], "output_norm": [WIDTH]}
    for at, layer in enumerate(layers):
        shapes |= {f"blk.{at}.{name}": shape for name, shape in ({"attn_norm": [WIDTH]} | _FEED | layer).items()}
    for name, shape in shapes.items():
        bare = name.endswith(("bias", "ssm_a", "ssm_d"))
        writer.add_tensor(name if bare else f"{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def sliding(path):
    norms = {"attn_q_norm": [HEAD], "attn_k_norm": [HEAD], "post_attention_norm": [WIDTH], "post_ffw_norm": [WIDTH]}
    return _write(path, "gemma3", {"attention.sliding_window": 300}, [_ATTENTION | norms] * 12)


def hybrid(path):
    attends = [at % 4 == 3 for at in range(8)]
    numbers = {"ssm.inner_size": INNER, "ssm.state_size": STATE, "ssm.conv_kernel": KERNEL, "ssm.group_count": 1}
    numbers |= {"ssm.time_step_rank": SSM_HEADS, "attention.head_count_kv": [KV_HEADS * each for each in attends]}
    return _write(path, "granitehybrid", numbers, [_ATTENTION if each else _MAMBA for each in attends])
