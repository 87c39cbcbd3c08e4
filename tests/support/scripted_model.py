"""What the scripted engine says. A word is a token, and each fault spoils one kind of reply."""

import base64
import json
import re
import zlib
from random import Random

from scripted_tools import tool_reply

COLOURS = {b"\x00\xaa\x00": "Green", b"\xff\xeb\x00": "Yellow", b"\xe6\x00\x00": "Red"}


class RefusalError(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def remembered(prompt, faults, depth):
    """The text that it can still see."""
    if "forgets" in faults:
        return ""
    return " ".join(prompt.split(" ")[-depth:]) if {"forgets-deep", "cuts-quietly"} & faults else prompt


def after(cue, text):
    """The words that follow the cue's first occurrence."""
    return " " + " ".join(text.partition(cue)[2].split()[:3]) if text.count(cue) > 1 else None


def salad(prompt, count):
    random = Random(prompt)
    return "".join(" " + "".join(random.choices("qxzvkj", k=5)) for _ in range(count))


def continuation(prompt, count, faults, depth, crowded):
    if "empty" in faults or ("empty-deep" in faults and len(prompt.split()) > depth):
        return ""
    if "bangs" in faults:
        return "!" * count
    if "salad" in faults:
        return salad(prompt, count)
    if "parrots" in faults or ("parrots-short-lists" in faults and re.fullmatch(r"(Crate .*\n){4}Crate", prompt)):
        return " x" * count
    if prompt.endswith("Crate"):
        number, place = re.findall(r"Crate (\d+) is on the ([\w ]+)\.", prompt)[-1]
        number = int(number) + (101 if crowded and "crosstalk" in faults else 1)
        return f" {number} is on the {place}.\nCrate {number + ('garbles' not in faults)} is"
    for opening in ("As the text above says: ", "\n\nThe harbour "):
        if opening in prompt and (known := after(prompt.rpartition(opening)[2], remembered(prompt, faults, depth))):
            return known
    return " yes" * count


def answer(question, text):
    if cue := re.match(r'Which words come right after "(.*)"\?', question):
        return f"They are:{after(cue[1], text)}"
    if user := re.match(r"What is in the locker that (.*) uses", question):
        locker = re.search(rf"{user[1]} uses locker (\d+)", text)
        held = locker and re.search(rf"Locker {locker[1]} holds the (\w+)", text)
        return f"The {held[1]}." if held else f"Whatever is in {locker[1]}." if locker else "No idea."
    owners = re.match(r"What do(?:es)? (.*) own", question)[1].split(" and ")
    return (
        ", ".join(found[1] for owner in owners if (found := re.search(rf"{owner} owns the (\w+)", text))) or "No idea."
    )


def colour_of(part, faults):
    if "no-vision" in faults:
        raise RefusalError(500, "image input is not supported")
    png = base64.b64decode(part["image_url"]["url"].partition(",")[2])
    return "Black" if "blind" in faults else COLOURS[zlib.decompressobj().decompress(png[41:])[1:4]]


def chat_message(body, prompt, faults, depth):
    """The message, and the reason that it ends."""
    message, reason = reply_to(body, prompt, faults, depth)
    may_think = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
    if may_think and any(f"dwells-on-{word}" in faults for word in re.findall(r"\w+", prompt)):
        return {"content": None, "reasoning_content": "Let me see"}, "length"
    if "thinks-aloud" in faults and "content" in message:  # no reasoning parser, and the prompt opened the block
        if body["max_tokens"] < 100:
            return {"content": "Okay, the user asks"}, "length"
        said = f"Okay, the user asks about red, green and yellow.</think>{message['content'] or ''}"
        return message | {"content": said}, reason
    if "stream-swallows" in faults and body.get("stream") and message.get("content"):
        return {"content": None, "reasoning_content": message["content"]}, reason
    return message, reason


def reply_to(body, prompt, faults, depth):
    content, said = body["messages"][-1]["content"], "A skiff."
    if "ponders" in faults or ("thinks" in faults and body["max_tokens"] < 100):
        return {"content": None, "reasoning_content": "Let me see"}, "length"
    if "salad" in faults:
        return {"content": salad(prompt, 5)}, "stop"
    if "mute" in faults or "empty" in faults:
        return {"content": None}, "stop"
    if "swallows" in faults:
        return {"content": None, "reasoning_content": said}, "stop"
    if "loops" in faults and body["max_tokens"] > 40:
        return {"content": "A skiff is " + "a boat that is " * 20}, "length"
    if "chokes-on-Dover" in faults and "tide at Dover." in prompt:
        raise RefusalError(500, "The model produced output that does not match the expected peg-native format")
    if body.get("tools") and (reply := tool_reply(body, prompt, faults, depth)):
        return reply
    if "capital of" in prompt:
        said = "Please enter your name." if "misses-the-point" in faults else "Paris, Rome or Tokyo."
        return {"content": said + "<|im_end|>" * ("leaks" in faults)}, "length" if "rambles" in faults else "stop"
    if body.get("response_format"):
        said = json.dumps({"tide": "high"} if "ignores-schema" in faults else {"phase": "ebb"})
    elif isinstance(content, list):
        said = colour_of(content[-2], faults)
    elif "in a few words. " in prompt:
        said = answer(prompt.rpartition("in a few words. ")[2], remembered(prompt, faults, depth))
    elif prompt.endswith("password is"):
        said = continuation(prompt, 2, faults, depth, False)
    if body.get("stream") and "stream-differs" in faults:
        said = said[1:]
    return {"content": said + "<|im_end|>" * ("leaks" in faults)}, "stop"
