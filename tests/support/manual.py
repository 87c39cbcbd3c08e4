"""The manual's pages, read as Markdown: their code blocks, commands, links and headings."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from tests.support.workbench import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The name and mode that a first line such as `# chat.yaml` or `# add to chat.yaml` gives."""
        named = re.match(r"# (add to )?([\w-]+\.\w+)\n", self.text)
        return named and (named[2], "a" if named[1] else "w")

    def commands(self):
        """Each command, with the lines that are shown as its output."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            return [(first, rest) for first, *rest in map(str.splitlines, re.split(r"(?m)^\$ ", text)[1:])]
        return [(line, []) for line in text.splitlines() if line.strip()] if self.language == "sh" else []


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    return [Block(token.info, token.content) for token in _tokens(page) if token.type == "fence"]


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def links(page):
    return [target for child in _inline(page) if (target := child.attrs.get("href") or child.attrs.get("src"))]


def code_spans(page):
    return [child.content for child in _inline(page) if child.type == "code_inline"]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    headings = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
