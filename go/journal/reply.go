package journal

import (
	"encoding/json"
	"regexp"
	"slices"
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
	epochNumber = regexp.MustCompile(`^[(\[]?(?:Epochs?|epochs?|EPOCHS?) ([0-9]{1,9})` +
		`(?:(?: ?[-\x{2013}] ?| to | and )[0-9]{1,9})?(?:[)\]]:?|[:.,]| -) ?`)
	partNumber = regexp.MustCompile(`^(?:#+ )?(?:Part|PART) (?:[12]|[Oo]ne|[Tt]wo|II?)(?:[:.)]| -) ?`)
	inline     = regexp.MustCompile(`([.!?"\x{3002}]) (Ledger:|Identity:)| (LEDGER:|IDENTITY:|- Epochs? [0-9])`)
	finished   = regexp.MustCompile("[.!?\"')\u201d\u3002\uff01\uff1f]$")
	colon      = regexp.MustCompile("[:\uff1a]")
)

type ledgerLine struct {
	epoch int // 0 if it names none
	text  string
}

func isReadable(reply string) bool { return utf8.ValidString(reply) && len(reply) <= maxReplyBytes }

// readReply reads a dream's reply, in whatever form a small model gave it:
// the passage under a heading, any prose under none, and the ledger lines.
func readReply(reply string) (string, string, []ledgerLine) {
	if !isReadable(reply) {
		return "", "", nil
	}
	var part replyPart
	var loose, passage []string
	var lines []ledgerLine
	for _, row := range pieces(replyRows(reply)) {
		mark := bulletMark.FindString(row)
		row = row[len(mark):]
		halves := append(colon.Split(row, 2), "", "")
		if heading, ok := headings[strings.Join(words(halves[0]), " ")]; ok {
			part, row = heading, oneLine(halves[1])
			mark = bulletMark.FindString(row)
			row = row[len(mark):]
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
	unfinished := slices.IndexFunc(lines, func(line ledgerLine) bool { return !finished.MatchString(line.text) })
	if unfinished > 0 && unfinished == len(lines)-1 { // the reply ran out of tokens
		lines = lines[:unfinished]
	}
	return strings.Join(passage, " "), strings.Join(loose, " "), lines
}

// pieces gives a row of its own to each heading or ledger line that was run into another.
func pieces(rows []string) (found []string) {
	for _, row := range rows {
		row = partNumber.ReplaceAllString(row, "")
		mark := bulletMark.FindString(row)
		found = append(found, strings.Split(mark+inline.ReplaceAllString(row[len(mark):], "${1}\n${2}${3}"), "\n")...)
	}
	return found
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
