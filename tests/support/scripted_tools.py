"""The scripted engine's tool calls, and the two routes besides chats on which it makes them given `agent-routes`."""

import json
import re


def tool_reply(body, prompt, faults, depth):
    """The message and the reason that it ends, or None where the model makes no call."""
    last, choice = body["messages"][-1], body.get("tool_choice", "auto")
    if last["role"] == "tool":
        return {"content": "I cannot tell." if "drops-results" in faults else last["content"]}, "stop"
    ports = re.findall("Bergen|Dover|Hobart|Tromsø|釜山", last["content"][-120:])
    is_shy = choice == "auto" and ("only-forced" in faults or ("shy-at-Dover" in faults and "Dover" in ports))
    is_lost = "no-calls-deep" in faults and len(prompt.split()) > depth
    if not ports or is_shy or is_lost or {"no-tools", "drops-tools"} & faults:
        return None
    name = body["tools"][-1]["function"]["name"]
    if isinstance(choice, dict) and "ignores-named" not in faults:
        name = choice["function"]["name"]
    faults = faults if choice == "auto" else faults - {"own-keys"}
    ports = ports[:1] if "one-call" in faults else ports
    calls = [
        {"id": f"call{at * ('one-id' not in faults)}", "function": {"name": name, "arguments": text}}
        for at, text in enumerate(arguments_for(name, port, faults, body.get("stream")) for port in ports)
    ]
    markup = f"<tool_call>{json.dumps(calls[0]['function'])}</tool_call>"
    thinks = "reasons" in faults and body.get("chat_template_kwargs", {}).get("enable_thinking")
    if thinks and "call-in-reasoning" in faults:
        return {"content": None, "reasoning_content": markup}, "stop"
    if "wrong-parser" in faults:
        return {"content": markup}, "stop"
    message = {"content": None, "reasoning_content": "A call will do." if thinks else None, "tool_calls": calls}
    return message, "stop" if "call-ends-as-text" in faults else "tool_calls"


def arguments_for(name, port, faults, streamed):
    arguments = {"port": port.upper() if "shouts" in faults else port}
    if name == "ship":
        to = json.dumps(arguments) if "flattens" in faults else arguments
        arguments = {"to": to, "boxes" if "own-keys" in faults else "crates": [{"label": "crème 🐟", "count": 2}]}
    text = json.dumps(arguments, ensure_ascii=False)
    if streamed and "splits-characters" in faults:
        text = text.encode().decode("ascii", "replace")
    return text[:-2] if "bad-arguments" in faults else text


def as_chat(body, messages, tools, choice, max_tokens):
    options = {name: body[name] for name in ("temperature", "stream", "chat_template_kwargs") if name in body}
    tools = [{"function": tool} for tool in tools]
    choice = {"function": choice} if isinstance(choice, dict) else choice
    return {"messages": messages, "tools": tools, "tool_choice": choice, "max_tokens": max_tokens, **options}


def parts_of(whole):
    choice = whole["choices"][0]
    message = choice.get("message") or choice["delta"]
    calls = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
    return message.get("reasoning_content"), message.get("content"), calls, choice["finish_reason"]


def responses(body, chat, faults):
    """A reply, or a stream's list of events."""
    last = body["input"][-1]
    said = [{"role": "tool", "content": last["output"]} if "output" in last else last]
    whole = chat(as_chat(body, said, body["tools"], body["tool_choice"], body["max_output_tokens"]))
    reasoning, content, calls, reason = parts_of(whole)
    texts = {"reasoning": reasoning, "message": content}
    items = [{"type": kind, "content": [{"text": text}]} for kind, text in texts.items() if text]
    items += [call | {"type": "function_call", "call_id": call["id"]} for call in calls]
    response = {"status": "incomplete" if reason == "length" else "completed", "output": items}
    if not body["stream"]:
        return response
    pieces = [
        {"type": "response.function_call_arguments.delta", "item_id": call["id"], "delta": piece}
        for call in calls
        for piece in (call["arguments"][:5], call["arguments"][5:])["loses-a-piece" in faults :]
    ]
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    return [*pieces, *done, {"type": f"response.{response['status']}", "response": response}]


def messages(body, chat, faults):
    last, choice = body["messages"][-1], body["tool_choice"]
    said = [last if isinstance(last["content"], str) else {"role": "tool", "content": last["content"][0]["content"]}]
    choice = {"auto": "auto", "any": "required"}.get(choice["type"], choice)
    reasoning, content, calls, reason = parts_of(chat(as_chat(body, said, body["tools"], choice, body["max_tokens"])))
    reason = {"length": "max_tokens", "tool_calls": "tool_use", "stop": "end_turn"}[reason]
    blocks = [({"type": kind}, {kind: text}) for kind, text in (("thinking", reasoning), ("text", content)) if text]
    blocks += [
        ({"type": "tool_use", "id": call["id"], "name": call["name"]}, {"partial_json": call["arguments"]})
        for call in calls
    ]
    if not body["stream"]:
        return {"stop_reason": reason, "content": [start | whole_block(piece) for start, piece in blocks]}
    events = []
    for index, (start, piece) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events.append({"type": "content_block_delta", "index": index * ("one-block" not in faults), "delta": piece})
    return [*events, {"type": "message_delta", "delta": {"stop_reason": reason}}]


def whole_block(piece):
    if "partial_json" not in piece:
        return piece
    try:
        return {"input": json.loads(piece["partial_json"])}
    except ValueError:
        return {"input": {}}
