"""llama.cpp's knobs, and how each build spells them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, TypeAdapter, WrapValidator

from lanewright.engines import evidence
from lanewright.engines import knob as shared
from lanewright.engines.flags import Option, last_number, mentions, without
from lanewright.engines.knob import CommaList, Count, Knob, KnobContext, Layers, OffIsNone, table
from lanewright.engines.llamacpp import readers
from lanewright.engines.llamacpp.values import CACHE_TYPES, METHODS, USUAL_CACHE_TYPE, cache_halves, method_of
from lanewright.engines.lora import IF_UNKNOWN
from lanewright.lane import Lane, Text, Tokens

_PARALLEL = "-np --parallel"
_NGRAM_LOOKUP = 12  # the engine's default
_NGRAM_MOD_SHORTEST = 48  # likewise
_VERBOSITY = ("-lv", "--verbosity", "--log-verbosity")
_EVIDENCE_LEVEL = 4


def _count_or_auto(value: Any, _: Any) -> Any:
    """Accept a count or `auto`. A union's own error would name each of its members."""
    return "auto" if str(value).lower() == "auto" else TypeAdapter(Count).validate_python(value)


def _context(tokens: int, request: KnobContext) -> list[str]:
    if mentions(request.args, "-kvu", "--kv-unified"):  # every slot may then use all of it
        return ["--ctx-size", str(tokens)]
    # --ctx-size is the sum over all slots.
    slots = request.knobs.get("max_sequences") or last_number(request.args, *_PARALLEL.split()) or 1
    return ["--ctx-size", str(tokens if slots == "auto" else tokens * slots)]


def _prefix_caching(on: bool, request: KnobContext) -> list[str]:
    if on and not request.dialect.has("--cache-prompt"):
        return []  # these builds always cache
    return ["--cache-prompt" if on else "--no-cache-prompt"]


def _cache_types(value: str, _: KnobContext) -> list[str]:
    halves = zip(("--cache-type-k", "--cache-type-v"), cache_halves(value), strict=True)
    # Of a pair, only the half that is not the engine's default needs a flag.
    return [str(word) for half in halves if value == half[1] or half[1] != USUAL_CACHE_TYPE for word in half]


def _flash_attention(on: bool, request: KnobContext) -> list[str]:
    if request.dialect.offers("--flash-attn", "off"):
        return ["--flash-attn", "on" if on else "off"]
    return ["--flash-attn"] if on else []  # these builds have only the switch


def _speculation(method: str, request: KnobContext) -> list[str]:
    spec_type = METHODS.word(method, request.dialect)
    return ["--spec-type", spec_type] if spec_type else []


def _speculative_tokens(tokens: int, request: KnobContext) -> list[str]:
    method, renamed = request.knobs["speculation"], request.dialect.has("--spec-draft-n-max")
    words = ["--spec-draft-n-max" if renamed else "--draft-max", str(tokens)]
    if method in ("ngram", "ngram-map-k", "ngram-map-k4v"):
        size = f"--spec-{METHODS.word(method, request.dialect)}-size" if renamed else "--spec-ngram-size"
        words += [f"{size}-m", str(tokens)]
        if method == "ngram" and tokens < _NGRAM_LOOKUP and not mentions(request.args, f"{size}-n"):
            words += [f"{size}-n", str(tokens)]  # a draft shorter than the lookup is never made
    if method == "ngram-mod" and renamed:
        words += ["--spec-ngram-mod-n-max", str(tokens)]
        if tokens < _NGRAM_MOD_SHORTEST and not mentions(request.args, "--spec-ngram-mod-n-min"):
            words += ["--spec-ngram-mod-n-min", str(tokens)]
    return words


def _template_name(name: str, request: KnobContext) -> list[str]:
    # With Jinja on, the engine takes the name itself for the template, and every chat prompt becomes that one word.
    return [*(["--no-jinja"] if request.dialect.has("--no-jinja") else []), "--chat-template", name]


def _named_apart(files: list[str]) -> list[str]:
    if len({Path(file).stem for file in files}) < len(files):
        raise ValueError("two files have one name, by which a request could not tell them apart")
    return files


def _takes_lists(request: KnobContext) -> bool:
    """Return whether the build takes adapters as one list. Older ones take the flag again for each."""
    return request.dialect.has("--sleep-idle-seconds")


def _lora(files: list[str], request: KnobContext) -> list[str]:
    values = [",".join(files)] if files and _takes_lists(request) else files
    return [word for value in values for word in ("--lora", value)]


def _adapters(files: list[str], request: KnobContext) -> list[str]:
    if not files:
        return []
    # Not --lora-init-without-apply, which leaves the scale at 1.
    if _takes_lists(request):
        words = ["--lora-scaled", ",".join(f"{file}:0" for file in files)]
    else:
        words = [word for file in files for word in ("--lora-scaled", file, "0")]
    # The prompt cache in the host's memory forgets which adapter computed an entry, and hands it to any request.
    return [*words, "--cache-ram", "0"] if request.dialect.has("--cache-ram") else words


KNOBS = table(
    shared.MaxContext(("-c --ctx-size",), readers.context, _context),
    Knob(
        "max_sequences",
        Annotated[Count | Literal["auto"], WrapValidator(_count_or_auto)],
        "Requests served at once (slots; auto leaves it to the engine, whose slots then share one context).",
        (_PARALLEL,),
        readers.slots,
        lambda slots, _: [] if slots == "auto" else ["--parallel", str(slots)],
        also_called="slots",
    ),
    shared.PrefixCaching(("--cache-prompt", "--no-cache-prompt"), evidence.prefix_caching, _prefix_caching),
    Knob(
        "host_cache_mib",
        Annotated[int, Field(ge=0, lt=1 << 31)],
        "Host memory for prompts that have left their slots, in MiB. 0 turns it off, as adapters do.",
        ("-cram --cache-ram",),
        evidence.logged(r"prompt cache is (?:enabled, size limit: (\d+) MiB|disabled)", lambda mib: int(mib or 0)),
    ),
    Knob(
        "kv_cache_dtype",
        CACHE_TYPES.type,
        "The type of the K and V caches (or of each, as in q8_0/q4_0).",
        ("-ctk --cache-type-k", "-ctv --cache-type-v"),
        readers.cache_type,
        _cache_types,
        trades=True,
        choices=CACHE_TYPES,
    ),
    Knob(
        "flash_attention",
        bool,
        "Use flash attention.",
        ("-fa --flash-attn",),
        readers.flash_attention,
        _flash_attention,
    ),
    shared.GpuLayers(("-ngl --gpu-layers --n-gpu-layers",), readers.gpu_layers),
    Knob(
        "cpu_expert_layers",
        Layers,
        "Layers whose experts stay on the CPU.",
        ("-ncmoe --n-cpu-moe", "-cmoe --cpu-moe"),
        readers.cpu_experts,
        if_unknown="add `-lv 5` to args, so that the engine logs each tensor that it moves",
    ),
    Knob(
        "tensor_split",
        Annotated[list[Annotated[float, Field(ge=0, le=1e9)]], Field(min_length=2, max_length=64), CommaList],
        "Each GPU's share of the model.",
        ("-ts --tensor-split",),
        readers.tensor_split,
        lambda shares, _: ["--tensor-split", ",".join(f"{share:g}" for share in shares)],
    ),
    shared.MaxBatchTokens(("-b --batch-size",), readers.context_setting("n_batch")),
    Knob(
        "micro_batch_tokens",
        Tokens,
        "Tokens in one pass through the model.",
        ("-ub --ubatch-size",),
        readers.context_setting("n_ubatch"),
    ),
    Knob(
        "speculation",
        Annotated[METHODS.type, OffIsNone, AfterValidator(method_of)],
        "How tokens are drafted.",
        ("--spec-type",),
        readers.speculation,
        _speculation,
        choices=METHODS,
    ),
    shared.SpeculativeTokens(
        (
            *("--draft --draft-n --draft-max", "--spec-draft-n-max", "--spec-ngram-size-m", "--spec-ngram-mod-n-max"),
            *(f"--spec-ngram-{kind}-size-m" for kind in ("simple", "map-k", "map-k4v")),
        ),
        readers.speculative_tokens,
        _speculative_tokens,
        if_unknown="drafts did not reach this length, or the build does not log its drafts (7880 and later do)",
    ),
    shared.DraftModel(("-md --spec-draft-model --model-draft",), readers.draft_model),
    Knob(
        "idle_sleep_seconds",
        Annotated[int, Field(ge=1, le=31_536_000)],
        "Unload the model after this long without a request.",
        ("--sleep-idle-seconds",),
        readers.idle_sleep,
        if_unknown="a canary waits for the sleep only when this knob changes, and for at most 900 s",
    ),
    Knob(
        "projector",
        Text,
        "A GGUF file that gives the model sight or hearing.",
        ("-mm --mmproj", "--no-mmproj"),
        readers.projector,
        refers_to="file",
    ),
    Knob(
        "chat_template",
        Annotated[str, Field(pattern=r"^[\w.-]+$", examples=["chatml"])],
        "The name of one of the engine's built-in chat templates.",
        ("--chat-template", "--chat-template-file", "--jinja"),
        readers.template_name,
        _template_name,
        trades=True,
    ),
    Knob(
        "chat_template_file",
        Text,
        "A Jinja chat template.",
        ("--chat-template-file", "--chat-template", "--no-jinja"),
        readers.template_file,
        lambda path, _: ["--jinja", "--chat-template-file", path],
        if_unknown="the file must be readable here, to be compared with what the engine serves",
        refers_to="file",
        trades=True,
    ),
    Knob(
        "threads",
        Annotated[int, Field(ge=1, le=512)],
        "CPU threads.",
        ("-t --threads",),
        evidence.logged(r"system_info: n_threads = (\d+)"),
    ),
    Knob(
        "lora",
        Annotated[list[Text], Field(max_length=64), CommaList],
        "GGUF adapters, applied to every request.",
        ("--lora", "--lora-scaled"),
        readers.lora,
        _lora,
        if_unknown=IF_UNKNOWN,
        refers_to="file",
        changes_model=True,
        trades=True,
    ),
    Knob(
        "adapters",
        Annotated[list[Text], Field(max_length=64), CommaList, AfterValidator(_named_apart)],
        "Adapters, each applied only to requests that name it (GGUF files, named by their stems).",
        ("--lora-scaled", "--lora", "-cram --cache-ram"),
        readers.adapters,
        _adapters,
        if_unknown=IF_UNKNOWN,
        refers_to="file",
    ),
)


def implied_knobs(knobs: Mapping[str, Any]) -> dict[str, Any]:
    # Left alone, newer builds make four slots that share the context, so no request is sure of max_context.
    return {"prefix_caching": True} | ({"max_sequences": 1} if "max_context" in knobs else {})


def _is_quiet(option: Option) -> bool:
    if option.flag in _VERBOSITY:
        return option.values in [(str(level),) for level in range(-1, _EVIDENCE_LEVEL)]
    return option.flag == "--log-disable"


def verbose_args(args: Sequence[str]) -> list[str]:
    return without(args, _is_quiet)


def evidence_words(lane: Lane, request: KnobContext) -> list[str]:
    words = [] if mentions(request.args, "-a", "--alias") else ["--alias", lane.name]
    if not mentions(request.args, "--metrics"):
        words += ["--metrics"]
    # The builds that prefix their log lines by default also hide the resolved settings below level 4.
    chosen = mentions(verbose_args(request.args), *_VERBOSITY, "-v", "--verbose", "--log-verbose")
    if request.dialect.has("--no-log-prefix") and not chosen:
        words += ["-lv", str(_EVIDENCE_LEVEL)]
    if lane.twin.device == "cpu" and not mentions(request.args, "-dev", "--device"):
        words += ["--device", "none"]
    return words


def harmless_changes(lane: Lane) -> list[str]:
    micro_batch = lane.knobs.get("micro_batch_tokens") or min(512, lane.knobs.get("max_batch_tokens", 512))
    changes = [f"micro_batch_tokens={max(1, micro_batch // 8)}"]
    # A quantised cache cannot do without flash attention.
    if set(cache_halves(lane.knobs.get("kv_cache_dtype"))) <= {None, "f32", "f16", "bf16"}:
        changes.append(f"flash_attention={not lane.knobs.get('flash_attention', True)}")
    return changes
