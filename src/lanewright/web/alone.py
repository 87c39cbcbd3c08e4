"""The Observatory with no lanes behind it."""

from __future__ import annotations

import asyncio
import signal
import socket

from lanewright.production.address import url_of
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.site import Site
from lanewright.production.key_file import KeyFile
from lanewright.progress import Progress
from lanewright.web.app import mount
from lanewright.web.starter import Offer


def serve_alone(bound: socket.socket, access: Access, offer: Offer, log: Progress, *, keyed: bool) -> None:
    """Until SIGTERM or SIGINT."""

    async def run() -> None:
        site, told = Site(access), asyncio.Event()
        path = mount(site, offer, keyed=keyed)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, told.set)
        if isinstance(access.keys, KeyFile):  # SIGHUP then means "read it again", which every request does
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
        await site.listen(bound)
        log.note(f"the Observatory is at {url_of(bound)}{path}")
        await told.wait()
        await site.close()

    with bound:
        asyncio.run(run())
