package journal

import (
	"context"
	"slices"
	"strings"
)

// A Model answers a dream's request.
type Model func(ctx context.Context, request Request) (string, error)

// DreamOptions are those of one dream.
type DreamOptions struct {
	Fallback bool // quote the epochs for a part that the model could not write
	Force    bool // dream though none is due
}

// Dream consolidates the oldest epochs if that is due, and returns nil if it is not.
// With a nil model, the dream is extractive. On an error, and so when ctx ends, nothing has changed.
func (j *Journal) Dream(ctx context.Context, model Model, options DreamOptions) (*Dream, error) {
	d, request, dreamsBefore, err := j.fallAsleep(options.Force)
	if d == nil {
		return nil, err
	}
	for model != nil && ctx.Err() == nil && d.wantsMore() {
		asked := request
		asked.Messages, asked.Temperature = slices.Clone(request.Messages), float64(d.temperature())/1000
		reply, err := model(ctx, asked)
		if err != nil {
			return nil, fail(ErrDream, "the model failed (%w); nothing changed; dream again", err)
		}
		d.hear(reply)
	}
	if err := ctx.Err(); err != nil {
		return nil, fail(ErrDream, "%w; nothing changed", err)
	}
	if err := d.finish(options.Fallback || model == nil); err != nil {
		return nil, err
	}
	return j.wake(d, dreamsBefore)
}

func (j *Journal) fallAsleep(force bool) (*dreaming, Request, int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	count, due := j.epochsToDrop(force)
	if !due {
		return nil, Request{}, 0, nil
	}
	if err := j.log.checkWritable(); err != nil {
		return nil, Request{}, 0, err
	}
	s, first := &j.state, len(j.state.archived)+1
	blocks := append(slices.Clone(s.blocks), renderGuidance(j.sizes.instruction(first, first+count-1)))
	request := Request{Text: asText(s.head, blocks), Messages: asMessages(s.head, blocks), MaxTokens: j.sizes.replyTokens()}
	return newDreaming(s.epochs()[:count], s, j.policy, j.sizes), request, len(s.dreams), nil
}

func (j *Journal) wake(d *dreaming, dreamsBefore int) (*Dream, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.state.dreams) != dreamsBefore {
		return nil, fail(ErrDream, "another dream ended first, so this one changed nothing; dream one at a time")
	}
	if err := j.log.checkWritable(); err != nil {
		return nil, err
	}
	entries, r := j.settle(d)
	if _, err := j.archive.keep(entries, false); err != nil { // first, so that a crash between the two loses nothing
		return nil, err
	}
	if err := j.commit(r); err != nil {
		return nil, err
	}
	dream := j.state.dreams[dreamsBefore].clone()
	return &dream, nil
}

func (d Dream) clone() Dream {
	d.Lines, d.Extractive, d.Attempts = slices.Clone(d.Lines), slices.Clone(d.Extractive), slices.Clone(d.Attempts)
	return d
}

// epochsToDrop can be 0 for a dream that is due, if closed pins are all that it would clear away.
func (j *Journal) epochsToDrop(force bool) (dropped int, due bool) {
	s, m := &j.state, &j.meter
	now, threshold := m.tokens(m.prefix(s)), share(j.budget, j.policy.DreamAt)
	if now <= threshold && !force {
		return 0, false
	}
	head := m.weigh(renderHead(s.system, s.ledger, s.identity, s.pins))
	// Under a large head fewer epochs stay, or the next dream would follow at once.
	room := min(share(j.budget, j.policy.Keep), max(threshold-m.tokens(head), 0)/2)
	present, kept, weight := s.lived-len(s.archived), 0, 0
	for i, each := range slices.Backward(s.blocks) {
		if each.epoch == nil {
			continue
		}
		if kept > 0 && (m.tokens(weight+m.weights[i]) > room || force && kept == present-1) {
			break
		}
		kept, weight = kept+1, weight+m.weights[i]
	}
	dropped, left := present-kept, m.tokens(head+weight)
	// A dream costs a cold prefill, so one that frees little must at least bring the journal within its budget.
	worthwhile := now-left >= j.budget/10 || left <= j.budget && j.budget < now
	return dropped, worthwhile || force && dropped > 0
}

// settle gives the entries for the archive, and the record that then takes them out of the journal.
func (j *Journal) settle(d *dreaming) ([]Entry, dreamRecord) {
	s, m := &j.state, &j.meter
	lines, keys := []string{}, map[int][]string{}
	for _, line := range d.lines {
		lines, keys[line.epoch] = append(lines, line.text), append(keys[line.epoch], line.text)
	}
	var entries []Entry
	for _, epoch := range d.epochs {
		entries = append(entries, s.epochEntries(epoch, strings.Join(keys[epoch.Number], " "))...)
	}
	ledger, spilled := slices.Concat(s.ledger, lines), 0
	for spilled < len(ledger) && m.count(renderLedger(ledger[spilled:])) > share(j.budget, j.policy.Ledger) {
		spilled += (len(ledger) - spilled + 1) / 2
	}
	entries = append(entries, s.ledgerEntries(len(s.dreams)+1, ledger[:spilled])...)

	before, after := m.prefix(s), m.weigh(renderHead(s.system, ledger[spilled:], d.passage, s.pins))
	for i, each := range s.blocks {
		if each.epoch != nil && each.epoch.Number > len(s.archived)+len(d.epochs) {
			after += m.weights[i]
		}
	}
	return entries, dreamRecord{
		Dropped: len(d.epochs), Identity: d.passage, Similarity: similarity(d.passage, s.identity),
		Lines: lines, Spilled: spilled, Extractive: d.extractive, Attempts: d.attempts,
		TokensBefore: m.tokens(before), TokensAfter: m.tokens(after),
	}
}
