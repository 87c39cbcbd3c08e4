"""Tell a webhook what probation has found. Its URL is a secret, and is never logged or stored."""

from __future__ import annotations

import os

import aiohttp
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential
from yarl import URL

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.redact import WEBHOOK_VARIABLE
from lanewright.store.runs import Record

_FAILURES = (aiohttp.ClientError, TimeoutError)


def url_from_environment() -> URL | None:
    if not (text := os.environ.get(WEBHOOK_VARIABLE, "").strip()):
        return None
    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise LanewrightError("this is not an http or https URL", where=WEBHOOK_VARIABLE, remedy="mend it, or unset it")


async def tell(url: URL, event: Record, log: Progress) -> None:
    try:
        await _post(url, event)
    except _FAILURES as error:
        why = getattr(error, "status", None) or type(error).__name__  # its own words quote the URL
        log.warn(f"the webhook could not be told of {event['lane']} ({why})")


@retry(retry=retry_if_exception_type(_FAILURES), stop=stop_after_attempt(4), wait=wait_exponential(2), reraise=True)
async def _post(url: URL, event: Record) -> None:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10), raise_for_status=True) as http:
        await http.post(url, json=event, allow_redirects=False)
