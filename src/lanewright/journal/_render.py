"""How memory is written into a prompt. Only markers and speakers start a line; what anyone said never does.

The parts run from the most stable to the least:

    You are Ego.                          the system text
    ## Ledger                             grows at its end, at each dream
    ## Who I am                           rewritten at each dream
    ## Open pins                          as of the last dream; later pins are events among the epochs
    ## Epoch 41, 8 May                    the prefix ends after the last epoch
    ## Epoch 42, ## Memories, ## Now      the tail: turns so far, reminiscences and guidance

As messages, everything above the epochs is the system's, the mind's own turns are the assistant's, and the rest is the
user's. Neighbours of one role are joined, so only the last message can grow. Later lines of a turn are indented, and a
chat template's control tokens get a space, as in `< |im_end|>`. The stored text is unchanged.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ._text import BREAKS, LINE_BREAK
from ._values import Entry, Epoch

# Engines read their chat template's control tokens inside a message too. A space after the bracket makes one text.
_CONTROL = re.compile(
    r"<(?=[|\uff5c]|[A-Za-z_]+\|>|/?(?:s|bos|eos|sop|think|SYS|"
    r"(?:start|end|begin|beginning)_of_[a-z_]+|(?:tool_|longcat_|seed:|minimax:)[a-z_]+|(?:extra_id|SPECIAL)_[0-9]+)>)"
    r"|\[(?=/?(?:INST|gMASK|THINK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+|CALL_ID)\])"
)
_MARKER = re.compile(f"(?:^|[{BREAKS}])## (?:Epoch [0-9]|Ledger|Who I am|Open pins|Pin opened|Pin closed|Memories|Now)")


@dataclass(frozen=True)
class Block:
    text: str
    parts: tuple[tuple[str, str], ...]  # the same as chat roles and contents
    epoch: Epoch | None = None


def _defused(text: str) -> str:
    return _CONTROL.sub(r"\g<0> ", text)


def _line(lead: str, text: str) -> str:
    return _defused(lead + LINE_BREAK.sub("\n  ", text)) + "\n"


def _own(text: str) -> str:
    """A reply stays as the engine cached it, unless it spells a marker."""
    return _line("  ", text) if _MARKER.search(text) else _defused(text) + "\n"


def _section(title: str, lead: str, items: Iterable[str]) -> str:
    body = "".join(_line(lead, item) for item in items)
    return body and f"\n## {title}\n{body}"


def _note(text: str) -> Block:
    return Block(text, (("user", text),) if text else ())


def ledger(lines: Iterable[str]) -> str:
    return _section("Ledger", "- ", lines)


def head(system: str, lines: Iterable[str], identity: str, pins: Mapping[str, str]) -> str:
    return (
        f"{system}\n"
        + ledger(lines)
        + _section("Who I am", "  ", filter(None, [identity]))
        + _section("Open pins", "- ", (f"{name}: {text}" for name, text in pins.items()))
    )


def epoch(lived: Epoch, own_speaker: str) -> Block:
    title = "\n" + _line(f"## Epoch {lived.number}", lived.when and f", {lived.when}")
    lines = [_line(f"{speaker}: ", text) for speaker, text in lived.turns]
    parts = [
        ("assistant", _own(text)) if speaker == own_speaker else ("user", line)
        for (speaker, text), line in zip(lived.turns, lines, strict=True)
    ]
    return Block(title + "".join(lines), (("user", title), *parts), lived)


def pin_opened(name: str, text: str) -> Block:
    return _note(_section("Pin opened", "- ", [f"{name}: {text}"]))


def pin_closed(name: str) -> Block:
    return _note(_section("Pin closed", "- ", [name]))


def memories(entries: Iterable[Entry], owner: str) -> Block:
    def told(entry: Entry) -> str:
        whose = {"": "a memory", owner: "my memory"}.get(entry.owner, f"{entry.owner}'s memory")
        return f"({whose}{entry.when and ', '}{entry.when}) {entry.speaker}{entry.speaker and ': '}{entry.text}"

    return _note(_section("Memories", "- ", map(told, entries)))


def guidance(text: str) -> Block:
    return _note(_section("Now", "  ", filter(None, [text])))


def as_text(top: str, blocks: Sequence[Block]) -> str:
    return top + "".join(block.text for block in blocks)


def as_messages(top: str, blocks: Sequence[Block]) -> list[dict[str, str]]:
    """Neighbours of one role are joined, since many chat templates insist that the roles alternate."""
    runs = [("system", [top])]
    for block in blocks:
        for role, content in block.parts:
            if role == runs[-1][0]:
                runs[-1][1].append(content)
            else:
                runs.append((role, [content.removeprefix("\n") if role == "user" else content]))
    return [{"role": role, "content": "".join(contents)[:-1]} for role, contents in runs]
