"""Requests for embeddings, for reranking and to llama.cpp's own routes, as a batch file or an export has them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lanewright.workloads.files import lowered
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies
from lanewright.workloads.logs.reader import Reader

EMBEDDINGS, RERANK, INFILL, NATIVE_COMPLETION = "/v1/embeddings", "/v1/rerank", "/infill", "/completion"
POOLING_ROUTES = (EMBEDDINGS, RERANK)
_SPELLINGS = {
    **dict.fromkeys((RERANK, "/v2/rerank", "/rerank", "/v1/reranking", "/reranking"), RERANK),
    **{route: route for route in (EMBEDDINGS, INFILL, NATIVE_COMPLETION)},
}


class OtherRoutes(Reader):
    name = "requests"

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        fields = lowered(record)
        return isinstance(fields.get("body"), dict) and str(fields.get("url")).strip().lower() in _SPELLINGS

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        fields = lowered(record)
        time, expected = bodies.seconds(fields.get("time")), fields.get("expected")
        yield request(where, fields["url"].strip().lower(), fields["body"], time, expected)


def request(
    where: str, url: str, body: dict[str, Any], arrived: float | None = None, expected: Any = None
) -> LoggedRequest:
    """Check a body for any route that is replayed."""
    route, body = _SPELLINGS.get(url), lowered(body)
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
