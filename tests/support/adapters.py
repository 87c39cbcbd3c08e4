"""Adapters as peft saves them, and models to fit them to, made without torch."""

import json

import gguf
import numpy as np

SMALL_SHAPES = {"self_attn.q_proj": (576, 576), "self_attn.k_proj": (192, 576), "mlp.down_proj": (576, 1536)}
TINY_SHAPES = {"self_attn.q_proj": (16, 16), "self_attn.k_proj": (8, 16), "mlp.down_proj": (16, 24)}


def write_safetensors(path, tensors, dtype="F32"):
    header, data = {}, b""
    for name, values in tensors.items():
        whole = values.astype("<f4")
        raw = (whole.ravel().view("<u2")[1::2] if dtype == "BF16" else whole).tobytes()  # a float's upper half
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    spelt = json.dumps(header).encode()
    path.write_bytes(len(spelt).to_bytes(8, "little") + spelt + data)


def write_adapter(folder, shapes=TINY_SHAPES, layers=2, size=0.05, rank=4, seed=0, **config):
    """With `size` 0 it is zeroed, as a LoRA is before its first step."""
    random, tensors = np.random.default_rng(seed), {}
    for layer in range(layers):
        for module, (rows, columns) in shapes.items():
            name = f"base_model.model.model.layers.{layer}.{module}"
            tensors[f"{name}.lora_A.weight"] = random.normal(0, 0.05, (rank, columns))
            tensors[f"{name}.lora_B.weight"] = random.normal(0, size, (rows, rank))
    folder.mkdir(parents=True)
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    targets = [module.rpartition(".")[2] for module in shapes]
    usual = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": rank,
        "lora_alpha": 2 * rank,
        "target_modules": targets,
    }
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    return folder


def write_tiny_gguf(path, architecture="llama"):
    """Two layers of TINY_SHAPES: four heads of four, and two for keys."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(2)
    writer.add_context_length(8192)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    for layer in range(2):
        for name, shape in zip(("attn_q", "attn_k", "ffn_down"), TINY_SHAPES.values(), strict=True):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_tiny_model(folder, fill=0.0):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text("{}")
    shapes = {f"model.layers.{layer}.{name}.weight": shape for layer in (0, 1) for name, shape in TINY_SHAPES.items()}
    write_safetensors(folder / "model.safetensors", {name: np.full(shape, fill) for name, shape in shapes.items()})
    return folder
