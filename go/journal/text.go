package journal

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxTextBytes = 1 << 20
	maxNameBytes = 256
	maxCount     = 1_000_000_000

	// These are spelled out, since the languages' Unicode tables differ.
	lineBreaks = "\n\v\f\r\x1c\x1d\x1e\u0085\u2028\u2029"
	spaces     = lineBreaks + " \t\u00a0\u3000\ufeff"
)

var (
	lineBreak   = regexp.MustCompile("\r\n|[" + lineBreaks + "]")
	sentenceEnd = regexp.MustCompile("[.!?][\"')]? |[\u3002\uff01\uff1f]+")
)

type presence bool

const (
	required presence = false
	optional presence = true
)

func isBlank(text string) bool { return strings.Trim(text, spaces) == "" }

func checkSized(where, text string, need presence, limit int) error {
	switch {
	case len(text) > limit:
		return fail(ErrInput, "%s is longer than %d bytes; split or shorten it", where, limit)
	case !utf8.ValidString(text):
		return fail(ErrInput, "%s is not valid Unicode; decode it again, replacing what is broken", where)
	case isBlank(text) && (need == required || text != ""):
		return fail(ErrInput, "%s is empty; give some text, or leave it out", where)
	}
	return nil
}

func checkText(where, text string, need presence) error {
	return checkSized(where, text, need, maxTextBytes)
}

func checkName(where, name string, need presence) error {
	err := checkSized(where, name, need, maxNameBytes)
	if err == nil && strings.ContainsAny(name, lineBreaks) {
		return fail(ErrInput, "%s has a line break; keep it to one line", where)
	}
	return err
}

// A speaker or a pin's id stands before a colon, so it must not look like anything else.
func checkLabel(where, name string) error {
	err := checkName(where, name, required)
	if err == nil && (strings.Contains(name, ":") || strings.TrimLeft(name, "#-"+spaces) != name) {
		return fail(ErrInput, "%s has a colon, or starts with a space, '#' or '-'; choose a plainer name", where)
	}
	return err
}

func checkCount(where string, number, least int) error {
	if number < least || number > maxCount {
		return fail(ErrInput, "%s is %d; give a whole number from %d to %d", where, number, least, maxCount)
	}
	return nil
}

// A model's reply may have no text, as when it calls a tool; a stored turn always has.
func checkTurns(turns []Turn, when string, text presence) error {
	err := checkName("when", when, optional)
	for i := 0; i < len(turns) && err == nil; i++ {
		err = checkLabel(fmt.Sprint("the speaker of turn ", i+1), turns[i].Speaker)
		if err == nil && (text == required || !isBlank(turns[i].Text)) {
			err = checkText(fmt.Sprint("the text of turn ", i+1), turns[i].Text, required)
		}
	}
	return err
}

// withText copies the turns that are not blank.
func withText(turns []Turn) []Turn {
	return slices.DeleteFunc(slices.Clone(turns), func(turn Turn) bool { return isBlank(turn.Text) })
}

// weigh is the cheap estimate, in quarters of a token. Characters beyond ASCII weigh more, as they do in tokenizers.
func weigh(text string) int { return 2*len(text) - utf8.RuneCountInString(text) }

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(spaces, r) }), " ")
}

// sentences are pieces that join up to oneLine(text).
func sentences(text string) []string {
	text = oneLine(text)
	var found []string
	start := 0
	for _, match := range sentenceEnd.FindAllStringIndex(text, -1) {
		found, start = append(found, text[start:match[1]]), match[1]
	}
	if start < len(text) {
		found = append(found, text[start:])
	}
	return found
}

// clip gives one line of at most that weight, cut at a space if one is near.
func clip(text string, weight int) string {
	text = oneLine(text)
	if weigh(text) <= weight {
		return text
	}
	runes, room := []rune(text), weight-len("...")
	end := slices.IndexFunc(runes, func(r rune) bool {
		room -= weigh(string(r))
		return room < 0
	})
	for space := end; space >= max(end/2, 1); space-- {
		if runes[space] == ' ' {
			return string(runes[:space]) + "..."
		}
	}
	return string(runes[:end]) + "..."
}
