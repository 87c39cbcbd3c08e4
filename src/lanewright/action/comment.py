"""Keep one comment on a pull request up to date."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from itertools import count
from typing import Any

import httpx2

from lanewright.action.report import shortened
from lanewright.errors import LanewrightError

_MOST_BYTES = 65_000  # GitHub takes 65,536 characters
_PAGE = 100


class Comment:
    """The comment that `key` names, so that several jobs can each keep their own."""

    def __init__(self, api: str, token: str, repository: str, number: int, key: str) -> None:
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        self._client = httpx2.Client(base_url=api, headers=headers, timeout=30, follow_redirects=True)
        self._issues, self._number = f"/repos/{repository}/issues", number
        self._marker = f"<!-- lanewright {hashlib.sha256(key.encode()).hexdigest()[:12]} -->\n"

    def write(self, text: str, *, only_update: bool = False) -> None:
        body = {"body": self._marker + shortened(text, _MOST_BYTES)}
        try:
            with self._client:
                if (own := self._find()) is not None:
                    self._client.patch(f"{self._issues}/comments/{own}", json=body).raise_for_status()
                elif not only_update:
                    self._client.post(f"{self._issues}/{self._number}/comments", json=body).raise_for_status()
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            remedy = "give the job `pull-requests: write`; a fork's token is read-only" if status < 500 else None
            raise LanewrightError(f"GitHub refused the comment ({status})", remedy=remedy) from None
        except (httpx2.HTTPError, ValueError) as error:
            raise LanewrightError(f"GitHub's API could not be used ({type(error).__name__})") from None

    def _find(self) -> int | None:
        """Anyone can paste the marker, so the author counts too. A job's own token is a bot's, and has no /user."""
        asked = self._client.get("/user")
        field, value = ("login", asked.json()["login"]) if asked.is_success else ("type", "Bot")
        marked = (each for each in self._comments() if (each.get("body") or "").startswith(self._marker.strip()))
        return next((each["id"] for each in marked if (each.get("user") or {}).get(field) == value), None)

    def _comments(self) -> Iterator[dict[str, Any]]:
        for page in count(1):
            asked = self._client.get(
                f"{self._issues}/{self._number}/comments", params={"per_page": _PAGE, "page": page}
            )
            yield from (comments := asked.raise_for_status().json())
            if len(comments) < _PAGE:
                return
