package journal

// A quick pass picks candidates, and each is then scored in full. The Python library does the same arithmetic in the
// same order. A float64() around a product keeps the compiler from fusing it with a sum, which would round otherwise.

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// What a term is worth in an entry, by where it stands. An answer seldom repeats its question's words.
	inQuestion                         = 0.5
	justBefore, askedBefore, justAfter = 0.25, 0.8, 0.25
	twoBefore, twoAfter                = 0.15, 0.1
	// The first and third are BM25's k1 and b.
	saturation, episodeSaturation, lengthShare, coverage = 2.0, 1.2, 0.4, 0.5
	// Added to the words' score, of which the best is 1.
	addEpisode, addDate, addMeaning = 0.4, 0.2, 0.35
	// Factors.
	bySpeaker, byDate, byTime, byTimeWanted, bySubstance = 1.7, 2.0, 1.1, 1.6, 0.6
	// Standard scores of an embedding's closeness.
	meaningNear, meaningEpisode, meaningFloor, meaningSure = 0.2, 0.5, 0.5, 9.0

	scanned   = 3000 // postings that the quick pass reads; commoner terms only add to entries found by then
	seedCount = 40
	few       = 500 // with no more postings than this, every match is scored in full
)

type ranked struct {
	place int
	score float64
}

// best keeps the highest scores. Among equals the newer comes first.
func best(list []ranked, count int) []ranked {
	slices.SortFunc(list, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.score, a.score), b.place-a.place) })
	return list[:min(len(list), count)]
}

func (x *index) rank(q query, k int, closeness []float64) []ranked {
	k = min(k, len(x.entries))
	count := max(seedCount, 2*k)
	seeds := set[int]{}
	near := make([]ranked, len(closeness))
	for place, score := range closeness {
		near[place] = ranked{place, score}
	}
	for _, seed := range slices.Concat(x.seeds(q, count), best(near, count)) {
		seeds[seed.place] = true
	}
	candidates := x.around(seeds)
	byWords, byEpisode := x.wordScores(q, candidates), x.episodeScores(q, candidates)
	meanings := x.meanings(closeness, candidates)
	bestWords, bestEpisode, meanLength := highest(byWords), highest(byEpisode), x.meanLength()
	var found []ranked
	for place := range candidates {
		entry := x.entries[place]
		score := byWords[place]/bestWords + addEpisode*byEpisode[entry.episode]/bestEpisode
		score += float64(addMeaning * meanings[place])
		if q.dates[entry.date] {
			score += addDate
		}
		if score == 0 && q.speakers[entry.speaker] {
			score = 0.001
		}
		if length := float64(entry.length); score != 0 {
			score *= x.favour(q, place) * (1 + bySubstance*length/(length+meanLength))
			found = append(found, ranked{place, float64(int(score*1e6)) / 1e6})
		}
	}
	return best(found, k)
}

func highest(scores map[int]float64) float64 {
	most := 0.0
	for _, score := range scores {
		most = max(most, score)
	}
	return cmp.Or(most, 1)
}

func (x *index) favour(q query, place int) float64 {
	entry, factor := x.entries[place], 1.0
	if q.speakers[entry.speaker] {
		factor = bySpeaker
	}
	if q.dates[entry.date] {
		factor *= byDate
	}
	if entry.tellsTime && q.wantsTime {
		factor *= byTimeWanted
	} else if entry.tellsTime {
		factor *= byTime
	}
	return factor
}

func newest[T any](list []T, count int) []T { return list[max(len(list)-count, 0):] }

// gain rewards an entry for repeating a term.
func (p posting) gain() int { return 4 + min(int(p.stated+p.asked), 4) }

func (x *index) seeds(q query, count int) []ranked {
	sums := map[int]int{}
	for day := range q.dates {
		for _, place := range newest(x.byDate[day], scanned/4/len(q.dates)+1) {
			sums[place] = 0
		}
	}
	if len(q.terms) == 0 {
		for speaker := range q.speakers {
			for _, place := range newest(x.bySpeaker[speaker], count) {
				sums[place] = 0
			}
		}
	}
	room, matches := max(scanned, 8*count), 0
	for number, term := range q.terms {
		matches += len(term.entries)
		if len(term.entries) <= room || number == 0 {
			for _, each := range newest(term.entries, room) {
				sums[int(each.place)] += term.weight * each.gain()
			}
			room = max(room-len(term.entries), 0)
			continue
		}
		for place := range sums {
			if each, ok := term.find(place); ok {
				sums[place] += term.weight * each.gain()
			}
		}
	}
	found := make([]ranked, 0, len(sums))
	for place, sum := range sums {
		found = append(found, ranked{place, float64(sum) * x.favour(q, place)})
	}
	if matches <= few {
		count = max(count, few)
	}
	return best(found, count)
}

// around gives these entries, and the two on each side of each.
func (x *index) around(places set[int]) set[int] {
	found := maps.Clone(places)
	for place := range places {
		if near := x.entries[place].previous; near >= 0 {
			found[near], found[x.entries[near].previous] = true, true
		}
		if near := x.entries[place].following; near >= 0 {
			found[near], found[x.entries[near].following] = true, true
		}
	}
	delete(found, -1)
	return found
}

// wordScores is BM25, in which an entry also counts its neighbours' words, and gains for covering more of the query.
func (x *index) wordScores(q query, candidates set[int]) map[int]float64 {
	sources, meanLength := slices.Sorted(maps.Keys(x.around(candidates))), x.meanLength()
	scores, covered, whole := map[int]float64{}, map[int]int{}, 0
	for _, term := range q.terms {
		counts := map[int]float64{}
		for _, place := range sources {
			times, ok := term.find(place)
			if !ok {
				continue
			}
			entry, stated, asked := x.entries[place], float64(times.stated), float64(times.asked)
			norm := 1 - lengthShare + lengthShare*float64(entry.length)/meanLength
			counts[place] += (stated + inQuestion*asked) / norm
			either := (stated + asked) / norm
			if near := entry.following; near >= 0 {
				counts[near] += (justBefore*stated + float64(askedBefore*asked)) / norm
				counts[x.entries[near].following] += float64(twoBefore * either)
			}
			if near := entry.previous; near >= 0 {
				counts[near] += justAfter * either
				counts[x.entries[near].previous] += float64(twoAfter * either)
			}
		}
		for place, count := range counts {
			if candidates[place] {
				scores[place] += float64(term.weight) * count / (count + saturation)
				covered[place] += term.weight
			}
		}
		whole += term.weight
	}
	for place := range scores {
		scores[place] *= 1 + coverage*float64(covered[place])/float64(whole)
	}
	return scores
}

func (x *index) episodeScores(q query, candidates set[int]) map[int]float64 {
	scores := map[int]float64{}
	for place := range candidates {
		scores[x.entries[place].episode] = 0
	}
	for _, term := range q.terms {
		for episode := range scores {
			count := float64(term.episodes[episode])
			scores[episode] += float64(term.episodeWeight) * count / (count + episodeSaturation)
		}
	}
	return scores
}

func (x *index) meanings(closeness []float64, candidates set[int]) map[int]float64 {
	if closeness == nil {
		return nil
	}
	closest := map[int]float64{}
	for place, entry := range x.entries {
		if most, ok := closest[entry.episode]; !ok || closeness[place] > most {
			closest[entry.episode] = closeness[place]
		}
	}
	meanings := map[int]float64{}
	for place := range candidates {
		entry := x.entries[place]
		meaning := closeness[place] + meaningEpisode*closest[entry.episode] + meaningFloor
		if near := entry.previous; near >= 0 && x.entries[near].asks {
			meaning += 2 * meaningNear * closeness[near]
		} else if near >= 0 {
			meaning += meaningNear * closeness[near]
		}
		if near := entry.following; near >= 0 {
			meaning += meaningNear * closeness[near]
		}
		meanings[place] = max(meaning, 0)
	}
	return meanings
}

func (x *index) relevance(q query, place int, closeness []float64) float64 {
	evidence, relevance := 0, 0.0
	for _, term := range q.terms {
		before, _ := term.find(x.entries[place].previous) // an answer is as relevant as its question
		if _, ok := term.find(place); ok || before.asked > 0 {
			evidence += term.rarity
		}
	}
	if evidence > 0 {
		relevance = float64(evidence) / q.enough
	}
	if closeness != nil {
		relevance = max(relevance, closeness[place]/meaningSure)
	}
	return float64(int(1000*min(relevance, 1))) / 1000
}
