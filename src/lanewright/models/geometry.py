"""What each layer of a model keeps for a request, read from its config or its GGUF header."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lanewright.models.gguf_metadata import MAX_LAYERS

# Every nth layer attends to everything. Headers leave this to the engine, which knows it by the architecture.
_FULL_EVERY = {
    "gemma2": 2,
    "gemma3": 6,
    "gemma3n": 5,
    "cohere2": 4,
    "gpt-oss": 2,
    "exaone4": 4,
    "olmo2": 4,
    "llama4": 4,
}
_CONFIG_FULL_EVERY = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4}
_USUAL_VOCABULARY, _LARGE_VOCABULARY = 160_000, 262_144  # many GGUF headers give none
_RECURRENT = ("linear_attention", "mamba", "conv", "M")
_STATELESS = ("-", "E", "mlp", "moe")


@dataclass(frozen=True)
class Layer:
    """What one layer keeps for a request, counted in values, since each cache type stores them in its own way."""

    heads: int = 0  # of keys and values, which under grouped-query attention are fewer than the queries'
    key: int = 0  # per head and token
    value: int = 0  # 0 where one latent vector serves for both
    window: int | None = None
    convolution: int = 0  # per request, like the state
    state: int = 0

    @property
    def kind(self) -> str:
        return "recurrent" if not self.per_token else "sliding" if self.window else "full"

    @property
    def per_token(self) -> int:
        return self.heads * (self.key + self.value)


@dataclass(frozen=True)
class Widths:
    """What the working memory of a forward pass grows with."""

    hidden: int = 0
    feed_forward: int = 0  # for one token, over all the experts that it uses
    queries: int = 0  # attention heads
    vocabulary: int = _USUAL_VOCABULARY


@dataclass(frozen=True)
class Geometry:
    """The shape of a model, as far as it decides the memory that serving it takes."""

    layers: tuple[Layer, ...]  # only those that keep something
    depth: int
    context: int | None
    value_bytes: int = 2  # of the model's own type
    wide_state: bool = False  # it asks for its recurrent state in float32
    mamba2: bool = False
    doubts: tuple[str, ...] = ()
    widths: Widths = Widths()
    experts: bool = False
    quantised: bool = False  # by its config; a GGUF's tensors are loaded as they are stored
    multimodal: bool = False
    nested: bool = False  # its language model's settings are under text_config
    has_spare_weights: bool = False  # that an engine may leave on the disk: an MTP head, or a tied output layer


def _kept(count: int, layer: Callable[[int], Layer], shared: int) -> tuple[Layer, ...]:
    """Return the layers that keep something. The last `shared` ones read the caches of earlier ones."""
    if not 0 < count <= MAX_LAYERS:
        raise ValueError(f"{count} layers")
    layers = tuple(each for each in map(layer, range(count - shared)) if each.per_token or each.convolution)
    if not layers:
        raise ValueError("no layer of a known kind")
    return layers


def _size(value: Any) -> int:
    if not (isinstance(value, int | float) and 0 <= value < 2**31 and value == int(value)):
        raise ValueError(f"{value!r:.20} is not a size")
    return int(value)


def _mamba(inner: int, state: int, groups: int, kernel: int) -> Layer:
    return Layer(convolution=max(0, kernel - 1) * (inner + 2 * groups * state), state=inner * state)


def _with_state(attention: Layer, state: Layer) -> Layer:
    return Layer(attention.heads, attention.key, attention.value, None, state.convolution, state.state)


def from_gguf(metadata: Mapping[str, Any]) -> Geometry:
    architecture = metadata["general.architecture"]

    def get(key: str, index: int = 0, default: int = 0) -> int:
        value = metadata.get(f"{architecture}.{key}", default)
        return _size(value[index] if isinstance(value, list) else value)

    width, window = get("embedding_length"), get("attention.sliding_window")
    pattern = metadata.get(f"{architecture}.attention.sliding_window_pattern") or _FULL_EVERY.get(architecture)
    state = _mamba(*(get(f"ssm.{key}") for key in ("inner_size", "state_size", "group_count", "conv_kernel")))
    if taps := get("shortconv.l_cache"):
        state = Layer(convolution=width * (taps - 1))

    def layer(index: int) -> Layer:
        queries = get("attention.head_count", index)
        heads = get("attention.head_count_kv", index, queries)
        if architecture.startswith("nemotron_h") and get("feed_forward_length", index):
            return Layer()
        if not heads or (index + 1) % (get("full_attention_interval") or 1):
            return state
        slides = pattern[index] if isinstance(pattern, list) else pattern and (index + 1) % pattern
        key, value = (
            (slides and get(f"attention.{half}_length_swa")) or get(f"attention.{half}_length") or width // queries
            for half in ("key", "value")
        )
        attention = Layer(
            heads, key, 0 if get("attention.key_length_mla") else value, (window or None) if slides else None
        )
        return _with_state(attention, state) if architecture == "falcon-h1" else attention

    count = get("block_count")
    shared = get("attention.shared_kv_layers") + get("nextn_predict_layers")
    doubts = [f"it has a window of {window} tokens, but not which layers use it; all are counted as full"]
    layers = _kept(count, layer, shared)

    def widest(key: str) -> int:
        return max(get(key, index) for index in range(count))

    routed = widest("expert_used_count") * (widest("expert_feed_forward_length") or widest("feed_forward_length"))
    feed_forward = max(widest("feed_forward_length"), routed + widest("expert_shared_feed_forward_length"))
    vocabulary = get("vocab_size") or _LARGE_VOCABULARY
    return Geometry(
        layers,
        count,
        get("context_length") or None,
        doubts=tuple(doubts if window and not pattern else ()),
        widths=Widths(width, feed_forward or 4 * width, widest("attention.head_count"), vocabulary),
        experts=bool(get("expert_count")),
        has_spare_weights=bool(get("nextn_predict_layers")),
    )


def from_config(whole: Mapping[str, Any]) -> Geometry:
    config = {**whole, **(whole.get("text_config") or {})}

    def get(*names: str) -> int:
        return _size(next((config[name] for name in names if config.get(name)), 0))

    count, width = get("num_hidden_layers", "n_layer"), get("hidden_size", "n_embd")
    window = None if config.get("use_sliding_window") is False else get("sliding_window") or None
    state = _config_state(get, width)

    def layer(index: int) -> Layer:
        kind, queries = _config_kind(config, index, bool(window)), get("num_attention_heads", "n_head")
        if kind in _STATELESS:
            return Layer()
        if kind in _RECURRENT or not queries:
            return state
        if rank := get("kv_lora_rank"):
            return Layer(1, rank + get("qk_rope_head_dim"))
        heads = get("num_key_value_heads") or (1 if get("multi_query") else queries)
        size = get("head_dim", "attention_head_dim") or width // queries
        attention = Layer(heads, size, get("v_head_dim") or size, window if kind == "sliding_attention" else None)
        return _with_state(attention, state) if config.get("model_type") == "falcon_h1" else attention

    layers = _kept(count, layer, get("num_kv_shared_layers"))
    context = get("max_position_embeddings", "n_positions") or None
    value_bytes = 4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2
    usual = "float32" if config.get("model_type") == "nemotron_h" else None
    wide = (config.get("mamba_ssm_dtype") or config.get("mamba_ssm_cache_dtype") or usual) == "float32"
    return Geometry(
        layers,
        count,
        context,
        value_bytes,
        wide,
        mamba2=bool(get("mamba_n_heads", "mamba_num_heads")),
        widths=_config_widths(config, width),
        experts=any(config.get(key) for key in ("num_experts", "num_local_experts", "n_routed_experts")),
        quantised=bool(config.get("quantization_config")),
        multimodal=isinstance(whole.get("text_config"), Mapping) or "vision_config" in whole,
        has_spare_weights=any(
            config.get(key) for key in ("tie_word_embeddings", "num_nextn_predict_layers", "mtp_num_hidden_layers")
        ),
        nested=isinstance(whole.get("text_config"), Mapping),
    )


def _config_widths(config: Mapping[str, Any], hidden: int) -> Widths:
    def widest(*names: str) -> int:
        value = next((config[name] for name in names if config.get(name)), 0)
        return max(map(_size, value)) if isinstance(value, list) else _size(value)  # some give one for each layer

    dense = widest("intermediate_size", "n_inner") or 4 * hidden
    routed = widest("num_experts_per_tok", "experts_per_token") * (widest("moe_intermediate_size") or dense)
    feed_forward = max(dense, routed + widest("shared_expert_intermediate_size"))
    queries = widest("num_attention_heads", "n_head")
    return Widths(hidden, feed_forward, queries, widest("vocab_size") or _USUAL_VOCABULARY)


def _config_kind(config: Mapping[str, Any], index: int, has_window: bool) -> str:
    """Return the kind of one layer, which each model family spells in its own way."""
    for key in ("layer_types", "layers_block_type", "hybrid_override_pattern"):
        if config.get(key):
            return str(config[key][index])
    if every := config.get("full_attention_interval"):
        return "linear_attention" if (index + 1) % every else "full_attention"
    if period := config.get("attn_layer_period"):
        return "full_attention" if index % period == config.get("attn_layer_offset", 0) else "mamba"
    if "full_attn_idxs" in config:
        return "full_attention" if index in config["full_attn_idxs"] else "conv"
    every = config.get("sliding_window_pattern") or _CONFIG_FULL_EVERY.get(config.get("model_type", ""))
    return "sliding_attention" if has_window and (not every or (index + 1) % every) else "full_attention"


def _config_state(get: Callable[..., int], width: int) -> Layer:
    if heads := get("linear_num_value_heads"):
        inner, keys = heads * get("linear_value_head_dim"), get("linear_num_key_heads")
        return _mamba(inner, get("linear_key_head_dim"), keys, get("linear_conv_kernel_dim"))
    if taps := get("conv_L_cache"):
        return Layer(convolution=width * (taps - 1))
    inner = get("mamba_d_ssm") or get("mamba_num_heads") * get("mamba_head_dim")
    return _mamba(
        inner or width * get("mamba_expand", "expand"),
        get("mamba_d_state", "ssm_state_size", "state_size"),
        get("mamba_n_groups", "n_groups"),
        get("mamba_d_conv", "conv_kernel"),
    )
