package journal

// Only markers and speakers start a line of a prompt; what anyone said never does.

import (
	"regexp"
	"strconv"
	"strings"
)

// Engines read their chat template's control tokens inside a message too. A space after the bracket makes one text.
var controlToken = regexp.MustCompile(
	`<(?:[|\x{ff5c}]|[A-Za-z_]+\|>|/?(?:s|bos|eos|sop|think|SYS|` +
		`(?:start|end|begin|beginning)_of_[a-z_]+|(?:tool_|longcat_|seed:|minimax:)[a-z_]+|(?:extra_id|SPECIAL)_[0-9]+)>)` +
		`|\[/?(?:INST|gMASK|THINK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+|CALL_ID)\]`)

var marker = regexp.MustCompile("(?:^|[" + lineBreaks + "])## (?:Epoch [0-9]|Ledger|Who I am|Open pins|Pin opened|Pin closed|Memories|Now)")

type block struct {
	text  string
	parts []Message // the same, as chat roles and contents
	epoch *Epoch
}

func defused(text string) string {
	if !strings.ContainsAny(text, "<[") {
		return text
	}
	return controlToken.ReplaceAllStringFunc(text, func(token string) string { return token[:1] + " " + token[1:] })
}

func promptLine(lead, text string) string {
	if strings.ContainsAny(text, lineBreaks) {
		text = lineBreak.ReplaceAllLiteralString(text, "\n  ")
	}
	return defused(lead+text) + "\n"
}

// A reply stays as the engine cached it, unless it spells a marker.
func ownLine(text string) string {
	if strings.Contains(text, "## ") && marker.MatchString(text) {
		return promptLine("  ", text)
	}
	return defused(text) + "\n"
}

func section(title, lead string, items ...string) string {
	var body strings.Builder
	for _, item := range items {
		if item != "" {
			body.WriteString(promptLine(lead, item))
		}
	}
	if body.Len() == 0 {
		return ""
	}
	return "\n## " + title + "\n" + body.String()
}

func note(text string) block {
	if text == "" {
		return block{}
	}
	return block{text: text, parts: []Message{{"user", text}}}
}

func renderLedger(lines []string) string { return section("Ledger", "- ", lines...) }

func renderHead(system string, ledger []string, identity string, pins []Pin) string {
	open := make([]string, len(pins))
	for i, pin := range pins {
		open[i] = pin.ID + ": " + pin.Text
	}
	return system + "\n" + renderLedger(ledger) + section("Who I am", "  ", identity) + section("Open pins", "- ", open...)
}

func renderEpoch(epoch Epoch, ownSpeaker string) block {
	title := "\n" + promptLine("## Epoch ", joinGiven(", ", strconv.Itoa(epoch.Number), epoch.When))
	lines, parts := []string{title}, []Message{{"user", title}}
	for _, turn := range epoch.Turns {
		line := promptLine(turn.Speaker+": ", turn.Text)
		part := Message{"user", line}
		if turn.Speaker == ownSpeaker {
			part = Message{"assistant", ownLine(turn.Text)}
		}
		lines, parts = append(lines, line), append(parts, part)
	}
	return block{strings.Join(lines, ""), parts, &epoch}
}

func renderPinOpened(pin Pin) block { return note(section("Pin opened", "- ", pin.ID+": "+pin.Text)) }

func renderPinClosed(id string) block { return note(section("Pin closed", "- ", id)) }

func renderMemories(hits []Hit, owner string) block {
	told := make([]string, len(hits))
	for i, hit := range hits {
		whose := "my memory"
		if hit.Owner == "" {
			whose = "a memory"
		} else if hit.Owner != owner {
			whose = hit.Owner + "'s memory"
		}
		told[i] = "(" + joinGiven(", ", whose, hit.When) + ") " + said(hit.Entry)
	}
	return note(section("Memories", "- ", told...))
}

func renderGuidance(text string) block { return note(section("Now", "  ", text)) }

func asText(head string, blocks []block) string {
	var text strings.Builder
	text.WriteString(head)
	for _, each := range blocks {
		text.WriteString(each.text)
	}
	return text.String()
}

// asMessages joins neighbours of one role, since many chat templates insist that the roles alternate.
func asMessages(head string, blocks []block) []Message {
	var messages []Message
	role, content := "system", []byte(head)
	flush := func() { messages = append(messages, Message{role, string(content[:len(content)-1])}) }
	for _, each := range blocks {
		for _, part := range each.parts {
			if part.Role != role {
				flush()
				role, content = part.Role, content[:0]
				if role == "user" {
					part.Content = strings.TrimPrefix(part.Content, "\n")
				}
			}
			content = append(content, part.Content...)
		}
	}
	flush()
	return messages
}
