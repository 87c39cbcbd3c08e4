package journal

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode/utf8"
)

const maxReplyBytes = 1 << 16

type replyPart int

const (
	looseText replyPart = iota
	passagePart
	linesPart
)

var (
	headings = map[string]replyPart{
		"identity": passagePart, "identity passage": passagePart, "passage": passagePart, "who i am": passagePart,
		"ledger": linesPart, "ledger lines": linesPart, "events": linesPart,
	}
	jsonString  = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.?)*(?:"|$)`)
	bulletMark  = regexp.MustCompile("^(?:[-*+\u2022] |[0-9]{1,3}[.)] )")
	epochNumber = regexp.MustCompile(`^[(\[]?(?:Epoch|epoch|EPOCH) ([0-9]{1,9})(?:[)\]]:?|[:.,]| -) ?`)
	colon       = regexp.MustCompile("[:\uff1a]")
)

type ledgerLine struct {
	epoch int // 0 if it names none
	text  string
}

// readReply reads a dream's reply, in whatever form a small model gave it.
func readReply(reply string) (string, []ledgerLine) {
	if !utf8.ValidString(reply) || len(reply) > maxReplyBytes {
		return "", nil
	}
	var part replyPart
	var loose, passage []string
	var lines []ledgerLine
	for _, row := range replyRows(reply) {
		mark := bulletMark.FindString(row)
		row = row[len(mark):]
		halves := append(colon.Split(row, 2), "", "")
		if heading, ok := headings[strings.Join(words(halves[0]), " ")]; ok {
			part, row, mark = heading, oneLine(halves[1]), ""
		}
		switch numbered := epochNumber.FindStringSubmatch(row); {
		case row == "" || row[0] == '#':
		case numbered != nil:
			lines = append(lines, ledgerLine{digits(numbered[1]), row[len(numbered[0]):]})
		case part == linesPart || mark != "" && (passage != nil || part == looseText):
			lines = append(lines, ledgerLine{0, row})
		case part == passagePart:
			passage = append(passage, row)
		case !strings.HasSuffix(row, ":"): // "Here is my answer:"
			loose = append(loose, row)
		}
	}
	if passage == nil {
		passage = loose
	}
	return strings.Join(passage, " "), lines
}

func replyRows(reply string) []string {
	if end := strings.LastIndex(reply, "</think>"); end >= 0 {
		reply = reply[end+len("</think>"):]
	}
	reply, _, _ = strings.Cut(reply, "<think>")
	var rows []string
	for _, row := range lineBreak.Split(reply, -1) {
		if row = oneLine(strings.ReplaceAll(row, "**", "")); row != "" && !strings.HasPrefix(row, "```") {
			rows = append(rows, row)
		}
	}
	if rows == nil || rows[0][0] != '{' {
		return rows
	}
	// Each string of a JSON reply is a row, so that its keys read as headings. This survives a reply cut short.
	var inside []string
	for _, literal := range jsonString.FindAllString(strings.Join(rows, " "), -1) {
		var text string
		if json.Unmarshal([]byte(literal), &text) == nil {
			for _, row := range lineBreak.Split(text, -1) {
				inside = append(inside, oneLine(row))
			}
		}
	}
	return inside
}
