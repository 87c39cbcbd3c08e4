"""LiteLLM's standard logging payload, and the rows of its spend logs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies
from lanewright.workloads.logs.bodies import UnusableError
from lanewright.workloads.logs.reader import Reader

_ROUTES = {
    **dict.fromkeys(("completion", "acompletion"), bodies.CHAT),
    **dict.fromkeys(("text_completion", "atext_completion"), bodies.COMPLETIONS),
    **dict.fromkeys(("responses", "aresponses"), bodies.RESPONSES),
    "anthropic_messages": bodies.MESSAGES,
}
_REDACTED = re.compile(r'"(redacted-by-litellm|REDACTED_BY_LITELL?M)"')
_TRUNCATED = re.compile(r"\.\.\. ?\(?(litellm_truncated|truncated by litellm|truncated \d+ chars)|\[base64_data trunc")
# What the proxy adds to a body, or acts on itself. The metadata holds the caller's headers.
_FOR_THE_PROXY = re.compile(
    r"_?litellm_.*|metadata|proxy_server_request|secret_fields|provider_specific_header|user_config|tags|guardrails"
    r"|cache|caching|ttl|timeout|stream_timeout|num_retries|max_retries|\w*fallbacks|api_version|custom_llm_provider"
)


class LiteLLM(Reader):
    name = "LiteLLM"

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        return "call_type" in record and "startTime" in record

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        # A call that failed before it was routed has no type.
        route = _ROUTES.get(record["call_type"]) or (record["call_type"] and bodies.route_of(record["call_type"]))
        if str(record.get("cache_hit")).lower() == "true":
            raise UnusableError("LiteLLM answered this from its own cache, so no engine saw it")
        body = _from_payload(record, route) if "model_parameters" in record else _from_spend_log(record)
        body = {name: value for name, value in body.items() if not _FOR_THE_PROXY.fullmatch(name)}
        body |= body.pop("extra_body", None) or {}
        _check_whole(body)
        yield bodies.request(where, route, body, bodies.seconds(record["startTime"]))


def _from_payload(payload: dict[str, Any], route: str) -> dict[str, Any]:
    """The payload keeps every kind of request as `messages`."""
    body, said = dict(payload["model_parameters"]), payload.get("messages")
    _check_whole(said)
    if route == bodies.MESSAGES:
        what = "LiteLLM's payload does not keep the system prompt of a request to /v1/messages"
        raise UnusableError(what, remedy="use its spend logs")
    if route == bodies.RESPONSES:
        return body | {"input": said}
    if route == bodies.COMPLETIONS:
        return body | {"prompt": said if isinstance(said, str) else [message["content"] for message in said or ()]}
    return body | {"messages": said}


def _from_spend_log(row: dict[str, Any]) -> dict[str, Any]:
    if not (body := bodies.parsed(row.get("proxy_server_request") or {})):
        remedy = "set store_prompts_in_spend_logs in LiteLLM's general_settings"
        raise UnusableError("this spend log does not have its request", remedy=remedy)
    return dict(body)


def _check_whole(content: Any) -> None:
    text = json.dumps(content)
    if _REDACTED.search(text):
        raise UnusableError("LiteLLM redacted this request", remedy="unset its turn_off_message_logging")
    if _TRUNCATED.search(text):
        raise UnusableError("LiteLLM cut this request short", remedy="raise its MAX_STRING_LENGTH_PROMPT_IN_DB")
