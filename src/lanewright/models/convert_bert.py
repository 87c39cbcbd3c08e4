"""The parts of a GGUF that are particular to BERT, on which most small embedding and rerank models are built."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gguf

from lanewright.models.facts import json_file

_POOLINGS = {
    "mean_tokens": gguf.PoolingType.MEAN,
    "cls_token": gguf.PoolingType.CLS,
    "lasttoken": gguf.PoolingType.LAST,
}
_HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}
_WORD_START = "\u2581"


def add_metadata(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    """Raises ValueError for a model that would give other vectors in llama.cpp."""
    if (config.get("position_embedding_type", "absolute"), config["hidden_act"]) != ("absolute", "gelu"):
        raise ValueError("only absolute positions and GELU can be converted")
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_token_type_count(config["type_vocab_size"])
    if pooling := _pooling(source):
        writer.add_pooling_type(pooling)
    _add_tokenizer(writer, json_file(source / "tokenizer.json"), config["vocab_size"])


def tensor_name(name: str, config: dict[str, Any], names: gguf.TensorNameMap) -> str | None:
    """Return a tensor's name in a GGUF: empty for one that is left out, and None for one that is unknown."""
    name = name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")
    stem, _, kind = name.rpartition(".")
    if stem in _HEAD:
        scores = any("SequenceClassification" in each for each in config.get("architectures", ()))
        return f"{_HEAD[stem]}.{kind}" if scores else ""
    if name == "embeddings.position_ids" or name.startswith("cls."):  # the latter predicts masked words
        return ""
    return names.get_name(name, try_suffixes=(".weight", ".bias"))


def _pooling(source: Path) -> gguf.PoolingType | None:
    """Return the pooling that sentence-transformers would use, if the model names one."""
    listed = json_file(source / "modules.json") if (source / "modules.json").exists() else []
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"its {min(others)} module cannot be converted")
    if "Pooling" not in modules:
        return None
    settings = json_file(source / Path(modules["Pooling"]).name / "config.json")
    modes = [name.removeprefix("pooling_mode_") for name, on in settings.items() if on is True and "mode" in name]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise ValueError(f"its pooling ({', '.join(modes) or 'unstated'}) cannot be converted")
    return _POOLINGS[modes[0]]


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], size: int) -> None:
    # Most builds of llama.cpp put all WordPiece text in lower case.
    if tokenizer["model"].get("type", "WordPiece") != "WordPiece" or not tokenizer["normalizer"].get("lowercase"):
        raise ValueError("only an uncased WordPiece tokenizer can be converted")
    vocabulary = tokenizer["model"]["vocab"]
    special = {added["content"] for added in tokenizer["added_tokens"] if added.get("special")}
    # WordPiece marks the pieces that continue a word, and llama.cpp those that start one.
    spelt = {
        index: text if text in special else text[2:] if text.startswith("##") else _WORD_START + text
        for text, index in vocabulary.items()
    }
    tokens = [spelt.get(index, f"[PAD{index}]") for index in range(size)]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if text in special else gguf.TokenType.NORMAL for text in tokens])
    writer.add_bos_token_id(vocabulary["[CLS]"])
    writer.add_eos_token_id(vocabulary["[SEP]"])
    writer.add_sep_token_id(vocabulary["[SEP]"])
    writer.add_add_eos_token(True)  # so that a query and a document each end in one [SEP]
    writer.add_add_sep_token(False)
    writer.add_unk_token_id(vocabulary["[UNK]"])
    writer.add_pad_token_id(vocabulary["[PAD]"])
    writer.add_mask_token_id(vocabulary["[MASK]"])
