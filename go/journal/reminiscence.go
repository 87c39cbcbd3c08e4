package journal

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

const fewestTokens = 16 // less of a memory than this says nothing

// An episode is one memory, so that its turns do not take turns in surfacing.
func memoryName(hit Hit) string { return hit.Owner + "/" + cmp.Or(hit.Episode, hit.ID) }

// questions is 1 for a question, and 0 for anything else.
func questions(text string) int {
	if text = strings.TrimRight(text, spaces); strings.HasSuffix(text, "?") || strings.HasSuffix(text, "\uff1f") {
		return 1
	}
	return 0
}

// Reminisce gives archived memories that bear on the cue, for a [Tail], from the journal's own archive and any others.
// The policy may rest them for some epochs afterwards.
func (j *Journal) Reminisce(ctx context.Context, cue string, budgetTokens int, also ...*Archive) ([]Hit, error) {
	if err := checkCount("budgetTokens", budgetTokens, 0); err != nil {
		return nil, err
	}
	if slices.Contains(also, nil) {
		return nil, fail(ErrInput, "one of the other archives is nil; leave it out")
	}
	var hits []Hit
	for _, archive := range slices.Concat([]*Archive{j.archive}, also) {
		found, err := archive.Search(ctx, cue, 30)
		if err != nil {
			return nil, err
		}
		hits = append(hits, found...)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	chosen := j.chooseMemories(hits, budgetTokens)
	for _, hit := range chosen {
		if !slices.Contains(j.surfacing, memoryName(hit)) {
			j.surfacing = append(j.surfacing, memoryName(hit))
		}
	}
	return chosen, nil
}

func (j *Journal) chooseMemories(hits []Hit, budget int) []Hit {
	s := &j.state
	hits = slices.DeleteFunc(hits, func(hit Hit) bool { return hit.Relevance < j.policy.MinRelevance })
	slices.SortStableFunc(hits, func(a, b Hit) int { // if only one fits, it is the answer
		return cmp.Or(cmp.Compare(b.Relevance, a.Relevance), questions(a.Text)-questions(b.Text))
	})
	taken := [2]set[string]{{}, {}} // of each episode, one question and one other turn
	told := set[string]{}           // minds that share a past hold the same words under different names
	for _, hit := range hits {
		if last, ok := s.surfaced[memoryName(hit)]; ok && s.lived-last < j.policy.RestEpochs {
			told[hit.Text] = true
		}
	}
	for _, epoch := range s.epochs() {
		for _, turn := range epoch.Turns {
			told[turn.Text] = true
		}
	}
	var chosen []Hit
	fits := func(hit Hit) bool { return j.meter.count(renderMemories(append(chosen, hit), s.owner).text) <= budget }
	for _, hit := range hits {
		name, asks := memoryName(hit), questions(hit.Text)
		if told[hit.Text] || taken[asks][name] {
			continue
		}
		shown := hit // the best is shortened, not passed over
		for tokens := budget; chosen == nil && !fits(shown) && tokens >= fewestTokens; tokens = tokens * 3 / 4 {
			shown.Text = clip(hit.Text, 4*tokens)
		}
		if fits(shown) {
			at := slices.IndexFunc(chosen, func(other Hit) bool { return memoryName(other) == name })
			if at < 0 || asks == 0 {
				at = len(chosen)
			}
			chosen, told[hit.Text], taken[asks][name] = slices.Insert(chosen, at, shown), true, true
		}
	}
	return chosen
}
