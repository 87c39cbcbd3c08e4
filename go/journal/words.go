package journal

import (
	"regexp"
	"strings"
)

const longestStemmed = 32

// One closed syllable, where a final e tells "hope" from "hop".
var shortWord = regexp.MustCompile("^[^aeiou]*[aeiou][^aeiouwxy]$")

// words are folded. A run of a script without spaces gives each pair of characters, and each ideograph.
func words(text string) []string {
	var found []string
	var run []rune
	unspaced := false
	flush := func() {
		if unspaced && len(run) > 1 {
			for i := range len(run) - 1 {
				found = append(found, string(run[i:i+2]))
			}
			for _, r := range run {
				if language.ideographs.has(r) {
					found = append(found, string(r))
				}
			}
		} else if len(run) > 0 {
			found = append(found, string(run))
		}
		run = run[:0]
	}
	take := func(r rune) {
		if language.breaks.has(r) {
			flush()
			return
		}
		if now := language.unspaced.has(r); now != unspaced {
			flush()
			unspaced = now
		}
		run = append(run, r)
	}
	for _, r := range text {
		if folded, ok := language.folds[r]; ok {
			for _, each := range folded {
				take(each)
			}
		} else if !language.dropped.has(r) {
			take(r)
		}
	}
	flush()
	return found
}

func terms(text string) []string {
	var found []string
	for _, word := range words(text) {
		if !language.stopWords[word] {
			found = append(found, stem(word))
		}
	}
	return found
}

// stem gives an English word without its endings. Any other word is left as it is.
func stem(word string) string {
	if base, ok := language.forms[word]; ok {
		word = base
	}
	if len(word) <= 3 || len(word) > longestStemmed || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz") != "" {
		return word
	}
	word = uninflected(word)
	for range 2 {
		for _, rule := range language.suffixes {
			if base, ok := strings.CutSuffix(word, rule[0]); ok && len(base)+len(rule[1]) >= 4 {
				word = base + rule[1]
				break
			}
		}
	}
	if base, ok := strings.CutSuffix(word, "e"); ok && len(word) > 3 && !shortWord.MatchString(base) {
		word = base
	}
	if n := len(word); n > 3 && word[n-1] == word[n-2] {
		word = word[:n-1]
	}
	if base, ok := strings.CutSuffix(word, "y"); ok && len(word) > 3 {
		return base + "i"
	}
	return word
}

func uninflected(word string) string {
	if len(word) > 4 && endsWith(word, "ies", "ied") {
		return word[:len(word)-3] + "y"
	}
	if !endsWith(word, "ss", "us", "is") {
		word = strings.TrimSuffix(word, "s")
	}
	for _, ending := range []string{"ing", "ed"} {
		base, ok := strings.CutSuffix(word, ending)
		if ok && len(base) > 1 && strings.ContainsAny(base, "aeiouy") && !endsWith(word, "eed") {
			if endsWith(base, "at", "iz", "is") || shortWord.MatchString(base) {
				return base + "e"
			}
			return base
		}
	}
	return word
}

func endsWith(word string, endings ...string) bool {
	for _, ending := range endings {
		if strings.HasSuffix(word, ending) {
			return true
		}
	}
	return false
}
