"""Servers that only count."""

from lanewright.servers.server import Server


class WordRuler(Server):
    """A word is a token, after one mark for the start. It keeps what it was asked to count."""

    def __init__(self):
        super().__init__()
        self.counted = []

    async def count(self, text):
        self.counted.append(len(text))
        return 1 + len(text.split())
