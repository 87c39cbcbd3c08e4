"""The few headers that pass through the gateway, each way."""

from __future__ import annotations

from collections.abc import Mapping

from lanewright.production.gateway.routes import Upstream

_REQUEST_HEADERS = ("Anthropic-Version", "Anthropic-Beta", "X-Request-Id", "Traceparent", "Tracestate")
_KEY_HEADERS = ("Authorization", "X-Api-Key")
_REPLY_HEADERS = ("Content-Type", "Content-Encoding", "X-Request-Id", "Retry-After")


def for_engine(given: Mapping[str, str], upstream: Upstream) -> dict[str, str]:
    names = _REQUEST_HEADERS + (_KEY_HEADERS if upstream.gets_client_key else ())
    headers = {name: given[name] for name in names if name in given and given[name].isascii()}
    if upstream.api_key:
        headers["Authorization"] = f"Bearer {upstream.api_key}"
    return headers


def for_client(given: Mapping[str, str], upstream: Upstream) -> dict[str, str]:
    headers = {name: given[name] for name in _REPLY_HEADERS if name in given and given[name].isprintable()}
    if upstream.revision:
        headers["X-Lanewright-Revision"] = str(upstream.revision)
    return headers


def keys_in_use(given: Mapping[str, str], upstream: Upstream | None) -> list[str]:
    """Return the keys that a client offers, and its engine's."""
    offered = [given[name].rpartition(" ")[2] for name in _KEY_HEADERS if name in given]
    return [*offered, upstream.api_key] if upstream and upstream.api_key else offered
