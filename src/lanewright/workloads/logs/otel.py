"""OpenTelemetry's spans and events, as OTLP JSON or as the Python SDK prints them, gathered by model call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies, genai
from lanewright.workloads.logs.bodies import UnusableError
from lanewright.workloads.logs.reader import Reader, shaped


@dataclass
class _Call:
    """What a span and its events say, which may be in different records or files."""

    where: str = ""
    started: float | None = None
    parent: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[tuple[str, Any]] = field(default_factory=list)
    lost_some: bool = False


class OpenTelemetry(Reader):
    name = "OpenTelemetry"

    def __init__(self) -> None:
        self._calls: defaultdict[str, _Call] = defaultdict(_Call)
        self._first: str | None = None

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        is_otlp = record.keys() & {"resourceSpans", "resourceLogs", "resourceMetrics"}
        return bool(is_otlp or {"attributes", "resource"} <= record.keys())

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        self._first = self._first or where
        if "context" in record:
            self._add_span(record | record["context"], where)
        elif "attributes" in record:
            self._add_event(record, where)
        for number, span in enumerate(_otlp(record, "resourceSpans", "scopeSpans", "spans"), 1):
            self._add_span(span, f"{where}, span {number}")
        for number, event in enumerate(_otlp(record, "resourceLogs", "scopeLogs", "logRecords"), 1):
            self._add_event(event, f"{where}, event {number}")
        return iter(())

    def finish(self) -> Iterator[LoggedRequest | LanewrightError]:
        calls = {span: call for span, call in self._calls.items() if genai.is_model_call(call.attributes, call.events)}
        if self._first and not calls:
            remedy = "instrument the model's client, with capture of message content on"
            yield UnusableError("no span is a call to a model", where=self._first, remedy=remedy)
        # A framework's span and its client's describe one request.
        wrappers = {call.parent for call in calls.values() if genai.has_content(call.attributes, call.events)}
        for call in (call for span, call in calls.items() if span not in wrappers):
            try:
                with shaped(self.name):
                    if call.lost_some:
                        remedy = "raise OTEL_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT"
                        raise UnusableError("some of this span's attributes or events were dropped", remedy=remedy)
                    yield bodies.request(call.where, None, genai.body(call.attributes, call.events), call.started)
            except UnusableError as error:
                yield error.at(call.where)

    def _add_span(self, span: dict[str, Any], where: str) -> None:
        attributes = _genai_attributes(span)
        if not attributes:
            return
        call = self._calls[_id(span) or where]
        call.where, call.parent = where, _plain_id(span.get("parentSpanId") or span.get("parent_id"))
        call.started = bodies.seconds(span.get("startTimeUnixNano") or span.get("start_time"))
        call.lost_some = bool(span.get("droppedAttributesCount") or span.get("droppedEventsCount"))
        call.attributes |= attributes
        for event in span.get("events") or ():
            _note(call, event["name"], _mapping(event.get("attributes")), _genai_attributes(event))

    def _add_event(self, event: dict[str, Any], where: str) -> None:
        name = event.get("eventName") or event.get("event_name") or _mapping(event.get("attributes")).get("event.name")
        if not str(name).startswith("gen_ai."):
            return
        call = self._calls[_id(event) or where]
        if not call.where:  # until its span is met
            times = ("timeUnixNano", "observedTimeUnixNano", "timestamp", "observed_timestamp")
            call.where, call.started = where, bodies.seconds(next(filter(None, map(event.get, times)), None))
        is_otlp = "resource" not in event
        _note(call, name, _value(event.get("body") or {}) if is_otlp else event["body"], _genai_attributes(event))


def _note(call: _Call, name: Any, body: Any, attributes: dict[str, Any]) -> None:
    call.attributes = attributes | call.attributes
    if name in genai.MESSAGE_EVENTS:
        call.events.append((name, body))


def _otlp(record: dict[str, Any], resources: str, scopes: str, items: str) -> Iterator[dict[str, Any]]:
    for resource in record.get(resources) or ():
        for scope in resource.get(scopes) or ():
            yield from scope.get(items) or ()


def _id(item: dict[str, Any]) -> str | None:
    return _plain_id(item.get("spanId") or item.get("span_id"))


def _plain_id(spelt: str | None) -> str | None:
    """Return None for the id of zeros that an event outside any span has."""
    return (spelt or "").lower().removeprefix("0x").lstrip("0") or None


def _genai_attributes(item: dict[str, Any]) -> dict[str, Any]:
    attributes = _mapping(item.get("attributes"))
    return {name: value for name, value in attributes.items() if name.startswith(("gen_ai.", "llm."))}


def _mapping(attributes: Any) -> dict[str, Any]:
    if isinstance(attributes, dict):
        return attributes
    return {pair["key"]: _value(pair.get("value") or {}) for pair in attributes or ()}


def _value(tagged: dict[str, Any]) -> Any:
    """Unwrap OTLP's AnyValue, which writes a 64-bit integer as text."""
    match next(iter(tagged.items()), (None, None)):
        case "intValue", number:
            return int(number)
        case "arrayValue", array:
            return [_value(item) for item in array.get("values") or ()]
        case "kvlistValue", pairs:
            return _mapping(pairs.get("values"))
        case _, scalar:
            return scalar
