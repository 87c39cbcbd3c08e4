package journal

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

const (
	mostTerms  = 24 // of a long cue, the rarest
	nameShare  = 32 // a speaker's name mostly says whose words are wanted, and counts this much less as a word
	oneSubject = 4  // this many turns of an episode that share a word make it no commoner than one would
)

// These are common in English, however rare in a small archive.
var plainTerms = setOf(terms(strings.Join(language.plainWords, " ")))

type queryTerm struct {
	text string
	*postings
	weight, episodeWeight int
	rarity                int // its weight as evidence of relevance; none for a name or a plain word
}

type query struct {
	terms     []queryTerm // those in the index, rarest first
	speakers  set[string]
	dates     set[date]
	wantsTime bool
	enough    float64 // the rarity that makes an entry wholly relevant
}

// idf is in 1,024ths, rounded up, so that the last bit of a logarithm does not decide a rank.
func idf(count, total int) int {
	return int(1024*math.Log(1+(float64(total-count)+0.5)/(float64(count)+0.5))) + 1
}

func (x *index) readQuery(text string) query {
	q := query{speakers: set[string]{}, dates: set[date]{}}
	total, mass := len(x.entries), 0
	for term := range setOf(terms(text)) {
		list := cmp.Or(x.terms[term], &postings{})
		count, episodes := len(list.entries), len(list.episodes)
		rarity, part := idf(max(episodes, count/oneSubject, 1), total), 1
		for _, speaker := range x.byName[term] {
			q.speakers[speaker], rarity, part = true, 0, nameShare
		}
		if plainTerms[term] {
			rarity = 0
		}
		mass += rarity
		if count > 0 {
			weight, episodeWeight := idf(count, total)/part+1, idf(episodes, x.episodeCount)/part
			q.terms = append(q.terms, queryTerm{term, list, weight, episodeWeight, rarity})
		}
	}
	slices.SortFunc(q.terms, func(a, b queryTerm) int { return cmp.Or(b.weight-a.weight, cmp.Compare(a.text, b.text)) })
	q.terms = q.terms[:min(len(q.terms), mostTerms)]
	if asked := findDate(text); asked.month != 0 {
		for told := range x.byDate {
			if isAbout(asked, told) {
				q.dates[told] = true
			}
		}
	}
	runes := []rune(text)
	start := append(words(string(runes[:min(len(runes), 40)])), "", "")
	q.wantsTime = start[0] == "when" || start[0] == "how" && start[1] == "long"
	// A long cue shares more words with anything by chance, though not in proportion.
	q.enough = math.Sqrt(float64(mass) * float64(min(mass, idf(1, total))))
	return q
}

// An embedding gives a name more weight than it deserves when speakers are matched anyway.
func (x *index) withoutNames(text string) string {
	kept := slices.DeleteFunc(strings.Split(oneLine(text), " "), func(word string) bool {
		return slices.ContainsFunc(terms(word), func(term string) bool { return x.byName[term] != nil })
	})
	return cmp.Or(strings.Join(kept, " "), text)
}
