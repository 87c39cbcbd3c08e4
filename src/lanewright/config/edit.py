"""Change values in a YAML file, and leave every other character of it as it was.

A YAML library that writes the whole document back would also indent, wrap and quote it in its own way. So the parser
only says where each value stands, and the result is read again to check it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from lanewright.config.document import Keys, compose, decode, parse_document, spelt_key
from lanewright.errors import LanewrightError
from lanewright.files import encoding_of

Edits = Mapping[Keys, Any]  # None removes

_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off)$)(--?)?[\w./][\w./@=+-]*(:[\w./@=+-]+)*", re.ASCII)
_COMMENT = re.compile(r"(?:^|[ \t])(#.*)")


def edited(raw: bytes, name: str, edits: Edits) -> bytes:
    """Return the file with the edits made, in its own encoding and with its own line endings."""
    text, encoded = as_saved(raw, name)
    wanted = with_edits(parse_document(text, name).data, edits)
    unended = not text.endswith("\n")
    text += "\n" if unended else ""
    try:
        for keys, value in edits.items():
            text = _Editor(text, name).apply(keys, value)
        kept = _as_read(parse_document(text, name).data) == _as_read(wanted)
    except LanewrightError:
        kept = False
    if not kept:
        raise LanewrightError(
            f"{', '.join('.'.join(keys) for keys in edits)} cannot be rewritten here without changing something else",
            where=name,
            remedy="write it plainly, with no anchor, alias or merge key",
        )
    return encoded(text.removesuffix("\n") if unended else text)


def as_saved(raw: bytes, name: str) -> tuple[str, Callable[[str], bytes]]:
    """Return a file's text with plain line endings, and a function that saves a text in the way that the file was."""
    text, encoding = decode(raw, name), encoding_of(raw) or "utf-8"
    mark = "\ufeff" if raw.decode(encoding) != text else ""
    endings = set(re.findall(r"\r\n|\r|\n", text))
    ending = endings.pop() if len(endings) == 1 else "\n"

    def encoded(new: str) -> bytes:
        # Inside double quotes, those are YAML's escapes too.
        return (mark + new.replace("\n", ending)).encode(encoding, errors="backslashreplace")

    return text.replace(ending, "\n"), encoded


def with_edits(data: Mapping[str, Any], edits: Edits) -> dict[str, Any]:
    result = dict(data)
    for (key, *rest), value in edits.items():
        if rest:
            value = with_edits(result.get(key) or {}, {tuple(rest): value}) or None
        if value is None:
            result.pop(key, None)
        else:
            result[key] = value
    return result


def _as_read(value: Any) -> Any:
    if isinstance(value, Mapping):
        read = {key: _as_read(item) for key, item in value.items()}
        return {key: item for key, item in read.items() if item is not None} or None
    if isinstance(value, list | tuple):
        return [_as_read(item) for item in value]
    return value if value is None or isinstance(value, str) else json.dumps(value)


class _Editor:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.root = text, compose(text, name)
        self.quoted = text[self.root.start_mark.index] == "{"  # JSON must stay JSON

    def spelt(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{self.spelt(key)}: {self.spelt(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.spelt, value))}]"
        if isinstance(value, str) and _PLAIN.fullmatch(value) and not self.quoted:
            return value
        quoted = json.dumps(value, ensure_ascii=False)
        return re.sub(r"[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", quoted)

    def block(self, key: str, value: Any, indent: int) -> str:
        head = f"{' ' * indent}{self.spelt(key)}:"
        if not (isinstance(value, Mapping) and value):
            return f"{head} {self.spelt(value)}\n"
        nested = (node for _, node in self.root.value if isinstance(node, MappingNode) and not node.flow_style)
        step = next((node.value[0][0].start_mark.column for node in nested), 2)
        return f"{head}\n" + "".join(self.block(name, item, indent + step) for name, item in value.items())

    def end(self, node: Node) -> int:
        """Return where a node's own text ends. The parser would include the comments and blank lines after it."""
        if isinstance(node, MappingNode | SequenceNode) and not node.flow_style:
            return self.end(node.value[-1]) if isinstance(node, SequenceNode) else self.entry_end(*node.value[-1])
        return len(self.text[: node.end_mark.index].rstrip())

    def entry_end(self, key: Node, value: Node) -> int:
        if key.value == "<<" and value.start_mark.index < key.start_mark.index:  # its marks are those of the anchor
            return self.line_end(key.end_mark.index) - 1
        empty = value.start_mark.index == value.end_mark.index
        return self.text.index(":", key.end_mark.index) + 1 if empty else self.end(value)

    def line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def line_end(self, index: int) -> int:
        return self.text.index("\n", index) + 1

    def spliced(self, start: int, stop: int, new: str = "") -> str:
        return self.text[:start] + new + self.text[stop:]

    def comments(self, start: int, stop: int, nodes: list[Node], indent: int) -> str:
        """Return the comments in a stretch that is about to go, each on a line of its own."""
        text = self.text[start:stop]
        for leaf in (leaf for node in nodes for leaf in _leaves(node) if leaf.start_mark.index >= start):
            first, last = leaf.start_mark.index - start, self.end(leaf) - start
            text = text[:first] + "x" * (last - first) + text[last:] if last > first else text
        return "".join(f"{' ' * indent}{comment}\n" for comment in _COMMENT.findall(text))

    def apply(self, keys: Keys, value: Any) -> str:
        path: list[tuple[MappingNode, int]] = []
        node = self.root
        for depth, key in enumerate(keys):
            if not isinstance(node, MappingNode):  # a section with nothing in it
                return self.text if value is None else self.replace(*path[-1], _nested(keys[depth:], value))
            names = [spelt_key(keys[:depth], name.value) for name, _ in node.value]
            if key not in names:
                return self.text if value is None else self.insert(node, key, _nested(keys[depth + 1 :], value))
            path.append((node, names.index(key)))
            node = node.value[names.index(key)][1]
        while value is None and len(path) > 1 and len(path[-1][0].value) == 1:  # its section goes with it
            path.pop()
        return self.remove(*path[-1]) if value is None else self.replace(*path[-1], value)

    def insert(self, parent: MappingNode, key: str, value: Any) -> str:
        entry = f"{self.spelt(key)}: {self.spelt(value)}"
        if not parent.value:
            return self.spliced(parent.start_mark.index + 1, parent.start_mark.index + 1, entry)
        last, end = parent.value[-1][0].start_mark, self.entry_end(*parent.value[-1])
        if not parent.flow_style:
            return self.spliced(self.line_end(end), self.line_end(end), self.block(key, value, last.column))
        gap = " " if last.line == parent.start_mark.line else "\n" + self.text[self.line_start(last.index) : last.index]
        return self.spliced(end, end, f",{gap if gap.isspace() else ' '}{entry}")

    def remove(self, parent: MappingNode, index: int) -> str:
        key, value = parent.value[index]
        start, stop = key.start_mark.index, self.entry_end(key, value)
        if not parent.flow_style:
            start, stop = self.line_start(start), self.line_end(stop)
            return self.spliced(start, stop, self.comments(start, stop, [key, value], key.start_mark.column))
        if index:
            start = self.entry_end(*parent.value[index - 1])
        else:
            stop = parent.value[1][0].start_mark.index
        kept = self.comments(start, stop, [key, value], key.start_mark.column)
        return self.spliced(start, stop, kept and f"\n{kept}{' ' * key.start_mark.column}")

    def replace(self, parent: MappingNode, index: int, new: Any) -> str:
        key, old = parent.value[index]
        colon, stop = self.text.index(":", key.end_mark.index) + 1, self.entry_end(key, old)
        if isinstance(old, SequenceNode) and not old.flow_style and isinstance(new, list) and new:
            return self.replace_items(old, new)
        if stop == colon and isinstance(new, Mapping) and not parent.flow_style:
            lines = self.block("", new, key.start_mark.column).partition("\n")[2]
            return self.spliced(self.line_end(stop), self.line_end(stop), lines)
        start = old.start_mark.index if stop > colon and old.start_mark.line == key.start_mark.line else colon
        kept = "" if parent.flow_style else self.comments(start, stop, [old], key.start_mark.column)
        spelt, quote = self.spelt(new), getattr(old, "style", None)
        if quote in ("'", '"') and spelt[0] not in '"[{':  # it keeps its quotes
            spelt = f"{quote}{spelt}{quote}"
        text, above = self.spliced(start, stop, " " * (start == colon) + spelt), self.line_start(colon)
        return text[:above] + kept + text[above:]

    def replace_items(self, old: SequenceNode, new: list[Any]) -> str:
        """Rewrite a list one item to a line, so that the items which stay keep their comments."""
        items, indent, text = old.value, old.start_mark.column, self.text
        matcher = SequenceMatcher(None, [str(item.value) for item in items], [str(_as_read(item)) for item in new])
        for tag, first, last, new_first, new_last in reversed(matcher.get_opcodes()):
            if tag == "equal":
                continue
            after = self.line_end(self.end(items[last - 1])) if last else self.line_start(items[0].start_mark.index)
            start = self.line_start(items[first].start_mark.index) if first < last else after
            lines = "".join(f"{' ' * indent}- {self.spelt(item)}\n" for item in new[new_first:new_last])
            text = text[:start] + self.comments(start, after, items[first:last], indent) + lines + text[after:]
        return text


def _nested(keys: Keys, value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def _leaves(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [leaf for pair in node.value for part in pair for leaf in _leaves(part)]
    return [leaf for item in node.value for leaf in _leaves(item)] if isinstance(node, SequenceNode) else [node]
