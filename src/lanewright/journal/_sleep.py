"""Asking the caller's model for a dream. The journal's lock is not held meanwhile."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace

from ._arguments import wrong_type
from ._dreaming import Dreaming
from ._errors import DreamError, InputError
from ._values import Request

Model = Callable[[Request], str | None]
AsyncModel = Callable[[Request], Awaitable[str | None]]


@dataclass(frozen=True)
class Sleep:
    """A dream in progress, and the prompt as it was when it began."""

    dreaming: Dreaming
    request: Request
    dreams_before: int
    fallback: bool

    def ask(self, model: Model) -> None:
        for request in self._requests():
            with _asking():
                reply = model(request)
            if inspect.iscoroutine(reply):
                reply.close()
                raise InputError("the model is asynchronous; use `await journal.adream(model)`")
            self._hear(request, reply)

    async def ask_async(self, model: AsyncModel) -> None:
        for request in self._requests():
            with _asking():
                pending = model(request)
            if not inspect.isawaitable(pending):
                raise InputError("the model is not asynchronous; use `journal.dream(model)`")
            with _asking():
                reply = await pending
            self._hear(request, reply)

    def _requests(self) -> Iterator[Request]:
        while (temperature := self.dreaming.next_temperature()) is not None:
            yield replace(self.request, messages=[*map(dict, self.request.messages)], temperature=temperature)

    def _hear(self, request: Request, reply: object) -> None:
        if not isinstance(reply, str | None):  # None is what the protocol gives for a reply with no content
            raise wrong_type("the model's reply", reply, "its text, as a string")
        self.dreaming.hear(request.temperature, str.__str__(reply or ""))


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise DreamError(f"the model failed ({type(error).__name__}: {error}); nothing changed; dream again") from error
