"""Requests that failed while the engine lived on, and the status lines of those that gave no reason."""

from functools import partial

from lanewright.engines.base import LogRule

_failed = partial(LogRule, request=True)

RULES = (
    _failed(
        r"maximum context length is|is longer than the (maximum model|model's context) length"
        r"|exceeds the context length|exceeds (the )?model's maximum context|exceeds the available context size"
        r"|larger than the max context size|'max_(completion_)?tokens' is too large"
        r"|max_tokens must be at least 1, got -|context length is only \d|cannot be greater than max_model_len"
        r"|context shift is disabled",
        "a request, with the reply that it asked room for, was longer than the context and was refused",
        "raise {context}; or have the client shorten the request, or its max_tokens",
    ),
    _failed(
        r"input .{0,30}is too large to process",
        "an input was longer than one batch, which an embedding or an image must fit in",
        "raise {batch} to the longest input; or send shorter ones",
    ),
    _failed(
        r"default chat template is no longer allowed|chat_template is not set|ChatTemplateResolutionError",
        "the model has no chat template, as is usual for a base model",
        "serve its instruct version; or {template}",
    ),
    _failed(
        r"Jinja Exception|TemplateError"
        r"|(System message must be|roles must alternate|No user query found|System role not supported)"
        r"|Unexpected role '\w+' after|Expected last role",
        "the model's chat template refused a request's messages, most often for their order or a late system message",
        "have the client send one system message, first, and then alternate the roles; or {template} that allows it",
    ),
    _failed(
        r"TemplateSyntaxError",
        "the chat template is not valid Jinja, so every chat request fails",
        "{template} that works; check that this one was not cut short, escaped or quoted on its way to the engine",
    ),
    _failed(
        r"jinja2\.exceptions\.|Unable to generate parser for this template|While executing \w+ at line"
        r"|at row \d+, column|chat template (is not supported|parsing error)|template: \S*:\d+:"
        r"|Unknown (method|argument|built-in filter)",
        "the chat template failed on a request, or uses something that this build cannot run",
        "{template} that works; or use a newer {build}",
        broad=True,
    ),
    _failed(
        r"tool choice requires|requires --(jinja flag|tool-call-parser)|does not support (tools|thinking(?!, relax))",
        "a request asked for tools or thinking, which this server or model is not set up for",
        "{tools}; or have the client leave them out",
    ),
    _failed(
        r"Failed to parse (input at pos|tool call arguments)|error parsing tool call|tool call parsing failed"
        r"|Invalid diff: |does not match the expected \S+ format|HarmonyError",
        "the model wrote a tool call or reply that the engine could not parse",
        "use a newer {build}, and a current copy of the model's template; check that the reply was not cut off",
    ),
    _failed(
        r"(?i:(failed to parse|error parsing) grammar|JSON schema conversion failed)|Unexpected empty grammar stack"
        r"|Failed to advance FSM|grammar rejected tokens|features not supported by xgrammar|invalid JSON schema",
        "the grammar made from a request's schema or tools could not be built or followed",
        "simplify the schema, such as its patterns and length limits; or use a newer {build}",
    ),
    _failed(
        r"input is not supported - hint|is not a multimodal model|missing data required for image"
        r"|model does not support multimodal|At most 0 \w+\(s\) may be provided",
        "a request held an image or sound, and the server has no projector or vision model for it",
        "serve a model that takes them; {projector}",
    ),
    _failed(
        r"At most \d+ \w+\(s\) may be provided",
        "a request held more images than the server allows",
        "raise {images}; or send fewer",
    ),
    _failed(
        r"Failed to (load|download) image|failed to decode image bytes|cannot identify image file"
        r"|image: unknown format",
        "an image in a request could not be fetched or decoded",
        "send it as JPEG or PNG, in a data URL",
    ),
    _failed(
        r"does not support (embeddings|Embeddings API|reranking)|Pooling type 'none' is not|add `--is-embedding`",
        "a request asked for embeddings, which this server does not give",
        "serve an embedding model; {embeddings}",
    ),
    _failed(
        r"The model `.{1,200}` does not exist|model ['\"\\]+\S+ not found",
        "a request named a model that the server does not have",
        "use a name that /v1/models lists; or {name}",
    ),
    _failed(
        r"maximum pending requests exceeded|request queue is full",
        "requests came faster than they were served, and the queue was full",
        "raise {sequences} if memory allows; or have clients send fewer at once",
    ),
)

_status = partial(LogRule, severity="warning", request=True)

# These three say little of why, so they stand only where no other line does.
SERVER_ERROR = _failed(
    r"5..",
    "requests failed with a server error, and the log does not say why",
    "read the error in the client's reply, and look for a killed process in `dmesg`; {debug}",
)
REFUSED = _status(
    r"4..", "requests were refused, and the log does not say why", "read the error in the client's reply; {debug}"
)
NOT_FOUND = _status(
    r"404",
    "requests named a model or a route that the server does not have",
    "check the client's base URL, and use a name that /v1/models lists; or {name}",
)
# By HTTP status.
STATUSES = (
    _status(r"40[13]", "requests were refused for their API key or origin", "give the client the right key; {origins}"),
    NOT_FOUND,
    _status(r"499", "clients gave up before their replies came", "allow the client more time"),
    SERVER_ERROR,
    REFUSED,
)
CUT_OFF = _status(
    "", "requests failed because the engine was shutting down", "stop sending requests before stopping it"
)
