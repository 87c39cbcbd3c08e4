"""Convert a safetensors model to GGUF: a Llama with a byte-level BPE tokenizer, or a BERT."""

from __future__ import annotations

import json
import math
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.models import convert_bert
from lanewright.models.facts import json_file
from lanewright.models.safetensors import Tensor, read_tensors
from lanewright.models.selection import safetensors_files
from lanewright.progress import Progress

QUANTS = ("Q8_0", "Q4_0", "F16", "BF16", "F32")
_CHUNK_VALUES = 1 << 20
_USE_A_GGUF = "use a ready GGUF (model: repo:quant), or convert it with llama.cpp's own script"
_KEPT_WHOLE = ("position_embeddings", "token_type_embeddings", "pooler.", "classifier.")  # of a BERT
_LLAMA3_SPLIT = r"\p{N}{1,3}"


def convert(source: Path, target: Path, quant: str, progress: Progress) -> None:
    if quant not in QUANTS:
        raise LanewrightError(
            f"this model has no {quant} GGUF, and conversion cannot make one", remedy=f"choose from {', '.join(QUANTS)}"
        )
    config = _json(source / "config.json")
    writer = gguf.GGUFWriter(target, "bert" if _is_bert(config) else "llama")
    try:
        _check_convertible(config)
        _add_sizes(writer, config, quant)
        if _is_bert(config):
            convert_bert.add_metadata(writer, source, config)
        else:
            _add_architecture(writer, config)
            _add_tokenizer(writer, source, config)
        _write_tensors(writer, source, config, quant, progress)
    except KeyError as error:
        raise LanewrightError(f"the model in {source} does not state {error}", remedy=_USE_A_GGUF) from error
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, struct.error) as error:
        what = f"the config, tokenizer and weights in {source} do not make one model ({error!s:.200})"
        raise LanewrightError(what, remedy=_USE_A_GGUF) from error
    finally:
        writer.close()


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json_file(path))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise LanewrightError(f"cannot read {path} ({error})", remedy=_USE_A_GGUF) from error


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    rope = {"rope_theta": config.get("rope_theta", 10000.0)}
    rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    return rope | {"rope_type": rope.get("rope_type", rope.get("type", "default"))}


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _is_bert(config: dict[str, Any]) -> bool:
    return config.get("model_type") == "bert"


def _check_convertible(config: dict[str, Any]) -> None:
    if config.get("model_type") not in ("llama", "bert"):
        raise LanewrightError(
            f"only BERT and Llama-architecture models can be converted, and this one is {config.get('model_type')!r}",
            remedy=_USE_A_GGUF,
        )
    if (kind := _rope(config)["rope_type"]) not in ("default", "linear"):
        raise LanewrightError(f"RoPE scaling of type {kind!r} cannot be converted", remedy=_USE_A_GGUF)


def _add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any], quant: str) -> None:
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if quant == "F32" else f"MOSTLY_{quant}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    rope = _rope(config)
    writer.add_rope_freq_base(float(rope["rope_theta"]))
    if rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """Return llama.cpp's name for the splitting rules. A wrong one changes every prompt without an error."""
    rule = tokenizer.get("pre_tokenizer") or {}
    steps = rule.get("pretokenizers", [rule])
    kinds = [step.get("type") for step in steps]
    if tokenizer["model"].get("type") == "BPE" and not tokenizer.get("normalizer"):
        if kinds == ["Digits", "ByteLevel"] and steps[0].get("individual_digits"):
            return "smollm"
        if kinds == ["ByteLevel"]:
            return "gpt-2"
        if kinds == ["Split", "ByteLevel"] and _LLAMA3_SPLIT in steps[0]["pattern"].get("Regex", ""):
            return "llama-bpe"
    raise LanewrightError("this model's tokenizer is of a kind that cannot be converted", remedy=_USE_A_GGUF)


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = _json(source / "tokenizer.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    tokens = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added.get("special") else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    table = [tokens.get(i, (f"[PAD{i}]", gguf.TokenType.UNUSED)) for i in range(config["vocab_size"])]
    writer.add_token_list([text for text, _ in table])
    writer.add_token_types([kind for _, kind in table])
    adds_bos = "SpecialToken" in json.dumps(tokenizer.get("post_processor"))
    special = gguf.SpecialVocab(source, load_merges=True, n_vocab=len(table))
    special.add_special_token.setdefault("bos", adds_bos)
    special.add_to_gguf(writer, quiet=True)


def _write_tensors(
    writer: gguf.GGUFWriter, source: Path, config: dict[str, Any], quant: str, progress: Progress
) -> None:
    architecture = gguf.MODEL_ARCH.BERT if _is_bert(config) else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    stored = [
        tensor
        for file in safetensors_files([file.name for file in source.glob("*.safetensors")], str(source))
        for tensor in read_tensors(source / file)
        if not tensor.name.endswith("inv_freq")
    ]
    tensors, total = [], 0
    for tensor in stored:
        if _is_bert(config):
            name = convert_bert.tensor_name(tensor.name, config, names)
        else:
            name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
        if name is None:
            what = f"tensor {tensor.name} has no place in a {'BERT' if _is_bert(config) else 'Llama'} GGUF"
            raise LanewrightError(what, remedy=_USE_A_GGUF)
        if not name:
            continue
        tensors.append(tensor)
        kind = _storage(tensor, quant)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
        total += size
    paths.require_space(Path(str(writer.path)).parent, total, "the converted model")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for done, tensor in enumerate(tensors):
        progress.step(f"converting to GGUF {quant}: tensor {done + 1} of {len(tensors)}")
        writer.write_tensor_data(_encode(tensor, _storage(tensor, quant), config))


def _storage(tensor: Tensor, quant: str) -> gguf.GGMLQuantizationType:
    kind = gguf.GGMLQuantizationType[quant]
    if len(tensor.shape) == 1 or any(part in tensor.name for part in _KEPT_WHOLE):
        return gguf.GGMLQuantizationType.F32
    return kind if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0 else gguf.GGMLQuantizationType.F16


def interleaved(rows: NDArray[np.float32], head: int) -> NDArray[np.float32]:
    """Interleave each head's rotary pairs as llama.cpp does. transformers keeps them in two halves."""
    return rows.reshape(-1, 2, head // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _encode(tensor: Tensor, kind: gguf.GGMLQuantizationType, config: dict[str, Any]) -> NDArray[Any]:
    head = _head_size(config)
    rotary = ".q_proj." in tensor.name or ".k_proj." in tensor.name
    step = max(1, _CHUNK_VALUES // math.prod(tensor.shape[1:]) // head) * head
    chunks = []
    for start in range(0, tensor.shape[0], step):
        rows = tensor.rows(start, start + step)
        chunks.append(gguf.quantize(interleaved(rows, head) if rotary else rows, kind))
    return np.concatenate(chunks)
