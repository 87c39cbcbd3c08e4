"""Requests for embeddings, for reranking and to llama.cpp's own routes."""

from __future__ import annotations

from typing import Any

from lanewright.workloads.files import lowered
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies

EMBEDDINGS, RERANK, INFILL, NATIVE_COMPLETION = "/v1/embeddings", "/v1/rerank", "/infill", "/completion"
POOLING_ROUTES = (EMBEDDINGS, RERANK)
_SPELLINGS = {
    **dict.fromkeys((RERANK, "/v2/rerank", "/rerank", "/v1/reranking", "/reranking"), RERANK),
    **{route: route for route in (EMBEDDINGS, INFILL, NATIVE_COMPLETION)},
}


def request(
    where: str, url: Any, body: dict[str, Any], arrived: float | None = None, expected: Any = None
) -> LoggedRequest:
    """Check a body for any route that is replayed."""
    route, body = _SPELLINGS.get(str(url).strip().lower()), bodies.without_credentials(lowered(body))
    if url == "/completions" and "n_predict" in body:
        route = NATIVE_COMPLETION
    if route is None:
        return bodies.request(where, url, body, arrived, expected)
    if route == EMBEDDINGS:
        body["input"] = _texts(body.get("input"))
    elif route == RERANK:
        body["query"], body["documents"] = _texts([body.get("query")])[0], _texts(body.get("documents"))
    elif not isinstance(body.get("input_prefix" if route == INFILL else "prompt"), str):
        raise bodies.UnusableError("this request has no prompt as text", remedy=bodies.EXAMPLE)
    return LoggedRequest(where, route, body, arrived, expected)


def _texts(given: Any) -> list[str]:
    texts = given if isinstance(given, list) else [given]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise bodies.UnusableError("this request's input is not text", remedy="give a text, or a list of them")
    return texts
