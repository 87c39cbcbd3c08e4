"""Small checkpoints, written as the real formats are. Weights are holes in the file unless values are given."""

import json
import math
import re

import gguf
import numpy as np

from lanewright.progress import Progress
from lanewright.voice.checkpoint.diff import diff_checkpoints

TEMPLATE = "{% for m in messages %}\n{{ m.content }}\n{% endfor %}"
TOKENIZER = {"truncation": None, "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}


def moe(layers=2, experts=2, width=32, router="mlp.gate", prefix="model."):
    """Each tensor's type and shape, by name."""
    shapes = {f"{prefix}embed_tokens": (3, width), "lm_head": (3, width)}
    for layer in range(layers):
        block = f"{prefix}layers.{layer}"
        shapes |= {f"{block}.self_attn.q_proj": (width, width), f"{block}.{router}": (experts, width)}
        for expert in range(experts):
            shapes |= {f"{block}.mlp.experts.{expert}.{way}_proj": (width, width) for way in ("gate", "up", "down")}
    return {f"{name}.weight": ("BF16", shape) for name, shape in shapes.items()}


SCHEMES = {
    "fp8": lambda rows, width: {"weight": ("F8_E4M3", (rows, width)), "weight_scale_inv": ("F32", (1, 1))},
    "compressed-tensors": lambda rows, width: {
        "weight_packed": ("I32", (rows, width // 8)),
        "weight_scale": ("BF16", (rows, 1)),
        "weight_shape": ("I64", (2,)),
    },
    "gptq": lambda rows, width: {
        "g_idx": ("I32", (width,)),
        "qweight": ("I32", (width // 8, rows)),
        "qzeros": ("I32", (1, 1)),
        "scales": ("F16", (1, rows)),
    },
    "modelopt": lambda rows, width: {
        "weight": ("U8", (rows, width // 2)),
        "weight_scale": ("F8_E4M3", (rows, 2)),
        "input_scale": ("F32", ()),
    },
    "bitsandbytes": lambda rows, width: {
        "weight": ("U8", (rows * width // 2, 1)),
        "weight.absmax": ("F32", (1,)),
        "weight.quant_state.bitsandbytes__nf4": ("U8", (80,)),
    },
}


def quantised(tensors, scheme, which):
    result = {}
    for name, (dtype, shape) in tensors.items():
        pieces = SCHEMES[scheme](*shape) if re.search(which, name) else {"weight": (dtype, shape)}
        result |= {name.removesuffix("weight") + piece: stored for piece, stored in pieces.items()}
    return result


def write_safetensors(path, tensors, values=None):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in tensors.items():
        size = math.prod(shape) * int(re.search(r"\d+", dtype)[0]) // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    with path.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        stream.truncate(8 + len(text) + end)
        for name, last_bytes in (values or {}).items():
            stream.seek(8 + len(text) + header[name]["data_offsets"][1] - len(last_bytes))
            stream.write(last_bytes)


def write_tree(folder, tensors=None, shards=1, tokenizer=None, template=TEMPLATE, values=None, **config):
    folder.mkdir()
    tensors = tensors or moe()
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, values)
    else:
        files = {name: f"model-{at % shards + 1:05}-of-{shards:05}.safetensors" for at, name in enumerate(tensors)}
        for file in set(files.values()):
            write_safetensors(folder / file, {name: each for name, each in tensors.items() if files[name] == file})
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    defaults = {"architectures": ["TinyMoeForCausalLM"], "num_hidden_layers": 2, "num_experts": 2}
    (folder / "config.json").write_text(json.dumps(defaults | config))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER | (tokenizer or {})))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return folder


def write_gguf(path, types=None, without=(), split=0, template=TEMPLATE, last_token="z", architecture="llama"):
    """`types` says which tensors are quantised, and how."""
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split)
    writer.add_block_count(3)
    writer.add_uint32(f"{architecture}.nextn_predict_layers", 1)
    writer.add_token_list([*map(str, range(2000)), last_token])
    writer.add_chat_template(template)
    names = [f"blk.{n}.{kind}.weight" for n in (0, 1) for kind in ("ffn_gate_inp", "ffn_gate_exps", "ffn_gate")]
    for name in ["token_embd.weight", *names, "blk.2.nextn.eh_proj.weight"]:
        kind = gguf.GGMLQuantizationType[next((t for part, t in (types or {}).items() if part in name), "F32")]
        if name not in without:
            writer.add_tensor(name, gguf.quantize(np.ones((4, 32), np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def diff(a, b, **options):
    return diff_checkpoints(a, b, Progress(), **options)


def flagged(document):
    return document["verdict"], {(each["severity"], each["kind"]) for each in document["findings"]}


def finding(document, kind):
    return next(each for each in document["findings"] if each["kind"] == kind)
