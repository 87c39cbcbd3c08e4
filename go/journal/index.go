package journal

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

const mostCounted = 15 // times that a term counts in one entry

var timeTerms = setOf(terms(strings.Join(language.timeWords, " ")))

type posting struct {
	place         int32
	stated, asked uint8
}

type postings struct {
	entries  []posting   // by place
	episodes map[int]int // an episode is known by its first entry's place
}

func (p *postings) find(place int) (posting, bool) {
	at, ok := slices.BinarySearchFunc(p.entries, place, func(each posting, place int) int { return int(each.place) - place })
	if !ok {
		return posting{}, false
	}
	return p.entries[at], true
}

type indexed struct {
	length              int
	previous, following int // in the same episode, or -1
	episode             int
	speaker             string
	date                date
	asks, tellsTime     bool
}

// An index knows entries by their place in the archive.
type index struct {
	entries      []indexed
	terms        map[string]*postings
	episodeCount int // an entry without an episode is one by itself
	totalLength  int
	bySpeaker    map[string][]int
	byName       map[string][]string // the speakers that a term can mean
	byDate       map[date][]int
	latest       map[string]int // each episode's last entry
}

func newIndex() *index {
	return &index{
		terms: map[string]*postings{}, bySpeaker: map[string][]int{}, byName: map[string][]string{},
		byDate: map[date][]int{}, latest: map[string]int{},
	}
}

func (x *index) add(entry Entry) {
	place := len(x.entries)
	var stated, asked []string
	for _, sentence := range sentences(entry.Text) {
		if strings.HasSuffix(strings.TrimRight(sentence, " "), "?") {
			asked = append(asked, terms(sentence)...)
		} else {
			stated = append(stated, terms(sentence)...)
		}
	}
	item := indexed{
		length: len(stated) + len(asked), previous: -1, following: -1, episode: place,
		speaker: entry.Speaker, date: findDate(entry.When), asks: strings.Contains(entry.Text, "?"),
		tellsTime: slices.ContainsFunc(stated, func(term string) bool { return timeTerms[term] }),
	}
	if before, ok := x.latest[entry.Episode]; ok {
		item.previous, item.episode = before, x.entries[before].episode
		x.entries[before].following = place
	} else {
		x.episodeCount++
	}
	if entry.Episode != "" {
		x.latest[entry.Episode] = place
	}
	if x.bySpeaker[entry.Speaker] == nil {
		for _, term := range nameTerms(entry.Speaker) {
			x.byName[term] = append(x.byName[term], entry.Speaker)
		}
	}
	x.bySpeaker[entry.Speaker] = append(x.bySpeaker[entry.Speaker], place)
	if item.date.month != 0 {
		x.byDate[item.date] = append(x.byDate[item.date], place)
	}
	x.entries, x.totalLength = append(x.entries, item), x.totalLength+item.length
	for _, term := range append(stated, terms(entry.Key)...) {
		counts := x.post(term, place)
		counts.stated = min(counts.stated+1, mostCounted)
	}
	for _, term := range asked {
		counts := x.post(term, place)
		counts.asked = min(counts.asked+1, mostCounted)
	}
}

func (x *index) post(term string, place int) *posting {
	list := x.terms[term]
	if list == nil {
		list = &postings{episodes: map[int]int{}}
		x.terms[term] = list
	}
	if n := len(list.entries); n == 0 || int(list.entries[n-1].place) != place {
		list.entries = append(list.entries, posting{place: int32(place)})
	}
	list.episodes[x.entries[place].episode]++
	return &list.entries[len(list.entries)-1]
}

func (x *index) meanLength() float64 {
	return cmp.Or(float64(x.totalLength)/float64(len(x.entries)), 1)
}

// nameTerms leaves out single characters, such as an initial or half of a Chinese name, unless there is nothing else.
func nameTerms(speaker string) []string {
	long := slices.DeleteFunc(terms(speaker), func(term string) bool { return utf8.RuneCountInString(term) == 1 })
	if len(long) > 0 {
		return long
	}
	return terms(speaker)
}
