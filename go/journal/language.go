package journal

import (
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"
)

// The Python library reads a copy of this file. Neither side asks its runtime about Unicode.
//
//go:embed language.json
var languageFile []byte

var language = readLanguage()

type spans [][2]rune

func (s spans) has(r rune) bool {
	for _, span := range s {
		if r <= span[1] {
			return span[0] <= r
		}
	}
	return false
}

type tables struct {
	dropped, breaks, unspaced, ideographs spans // in rising order

	folds      map[rune]string
	stopWords  set[string]
	forms      map[string]string
	suffixes   [][2]string
	months     map[string]int // by name, and by the first three letters
	timeWords  []string
	plainWords []string
}

func readLanguage() tables {
	var file map[string]json.RawMessage
	must(json.Unmarshal(languageFile, &file))
	items := func(name string) []string {
		var rows []string
		must(json.Unmarshal(file[name], &rows))
		return strings.Split(strings.Join(rows, " "), " ")
	}
	pairs := func(name string) (found [][2]string) {
		for _, item := range items(name) {
			left, right, _ := strings.Cut(item, ":")
			found = append(found, [2]string{left, right})
		}
		return found
	}
	code := func(hex string) rune {
		number, err := strconv.ParseInt(hex, 16, 32)
		must(err)
		return rune(number)
	}
	ranges := func(name string) (found spans) {
		for _, item := range items(name) {
			ends := strings.Split(item, "-")
			found = append(found, [2]rune{code(ends[0]), code(ends[len(ends)-1])})
		}
		return found
	}
	t := tables{
		dropped: ranges("dropped"), breaks: ranges("breaks"),
		unspaced: ranges("unspaced"), ideographs: ranges("ideographs"),
		stopWords: setOf(items("stop_words")), suffixes: pairs("suffixes"),
		timeWords: items("time_words"), plainWords: items("plain_words"),
		folds: map[rune]string{}, forms: map[string]string{}, months: map[string]int{},
	}
	for _, pair := range pairs("folds") {
		for _, source := range pair[1] {
			t.folds[source] = pair[0]
		}
	}
	for _, pair := range pairs("forms") {
		for _, form := range strings.Split(pair[1], ",") {
			t.forms[form] = pair[0]
		}
	}
	for i, name := range items("months") {
		t.months[name], t.months[name[:3]] = i+1, i+1
	}
	return t
}

// must is for the embedded file, which only a broken build can spoil.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
