// Package journal is long memory for an agent, written so that each prompt extends the last and the engine's prefix
// cache stays warm.
//
// A [Journal] only grows between dreams. A dream consolidates its oldest epochs into an identity passage and ledger
// lines, and moves them to an [Archive], from which they surface again when they are relevant.
//
// The Python library lanewright.journal gives the same prompts and rankings, and reads and writes the same files.
package journal

import (
	"cmp"
	"slices"
	"sync"
)

// A Journal is one mind's memory. Make one with [Open]. It is safe for concurrent use.
type Journal struct {
	budget      int
	policy      Policy
	sizes       sizes
	archive     *Archive
	ownsArchive bool

	mu        sync.Mutex
	state     state
	meter     meter
	log       *logFile // nil in memory
	surfacing []string // since the last epoch
}

func (j *Journal) commit(r record) error {
	if j.log != nil {
		if _, err := j.log.append(r); err != nil {
			return err
		}
	}
	return j.state.apply(r)
}

func locked[T any](j *Journal, read func() T) T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return read()
}

// Owner is whose memory this is.
func (j *Journal) Owner() string { return j.state.owner }

// Speaker is the name on this mind's own turns.
func (j *Journal) Speaker() string { return j.state.speaker }

// System is the text that every prompt starts with.
func (j *Journal) System() string { return j.state.system }

// Policy is the one that the journal was opened with.
func (j *Journal) Policy() Policy { return j.policy }

// Archive is where dreams put what they drop.
func (j *Journal) Archive() *Archive { return j.archive }

// Identity is the passage of the last dream.
func (j *Journal) Identity() string { return locked(j, func() string { return j.state.identity }) }

// Ledger gives the lines that are in the prompt.
func (j *Journal) Ledger() []string {
	return locked(j, func() []string { return slices.Clone(j.state.ledger) })
}

// Pins gives the open pins, oldest first.
func (j *Journal) Pins() []Pin { return locked(j, func() []Pin { return slices.Clone(j.state.pins) }) }

// Epochs gives those in the prompt. The newest always is.
func (j *Journal) Epochs() []Epoch { return locked(j, j.state.epochs) }

// Dreams gives the whole history.
func (j *Journal) Dreams() []Dream {
	j.mu.Lock()
	defer j.mu.Unlock()
	var dreams []Dream
	for _, dream := range j.state.dreams {
		dreams = append(dreams, dream.clone())
	}
	return dreams
}

// Life gives every epoch from the first, archived or not.
func (j *Journal) Life() []Epoch {
	j.mu.Lock()
	defer j.mu.Unlock()
	var life []Epoch
	for _, past := range j.state.archived {
		life = append(life, Epoch{past.Number, slices.Clone(past.Turns), past.When})
	}
	return append(life, j.state.epochs()...)
}

// Append adds one epoch; when may be empty. With a path, the epoch is on the disk when Append returns.
// A turn whose text is blank is left out. If that leaves none, nothing is added and the epoch's number is 0.
func (j *Journal) Append(turns []Turn, when string) (Epoch, error) {
	if err := checkTurns(turns, when, optional); err != nil {
		return Epoch{}, err
	}
	if len(turns) == 0 {
		return Epoch{}, fail(ErrInput, "the epoch has no turns; give at least one")
	}
	if turns = withText(turns); len(turns) == 0 {
		return Epoch{}, nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	epoch := Epoch{j.state.lived + 1, turns, when}
	if tokens, err := j.meter.atLeast(renderEpoch(epoch, "").text); err != nil {
		return Epoch{}, err
	} else if tokens > j.budget {
		return Epoch{}, fail(ErrInput, "the epoch has %d tokens, more than the whole budget of %d; "+
			"split it, or add it to the archive instead", tokens, j.budget)
	}
	r := epochRecord{Number: epoch.Number, When: when, Scale: j.meter.scale, Surfaced: append([]string{}, j.surfacing...)}
	for _, turn := range turns {
		r.Turns = append(r.Turns, []string{turn.Speaker, turn.Text})
	}
	if err := j.commit(r); err != nil {
		return Epoch{}, err
	}
	j.surfacing = nil
	return epoch, nil
}

// Pin keeps the text in the prompt, word for word, until Unpin.
func (j *Journal) Pin(id, text string) error {
	if err := cmp.Or(checkLabel("the pin's id", id), checkText("the text of pin '"+id+"'", text, required)); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.findPin(id) >= 0 {
		return fail(ErrInput, "pin '%s' is open already; unpin it first, or choose another id", id)
	}
	return j.commit(pinRecord{id, text})
}

// Unpin closes a pin.
func (j *Journal) Unpin(id string) error {
	if err := checkLabel("the pin's id", id); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.findPin(id) < 0 {
		return fail(ErrInput, "pin '%s' is not open; look at the open pins for its id", id)
	}
	return j.commit(unpinRecord{id})
}

// Render gives the prefix and a tail as text. Between dreams, each render with an empty tail starts with the one
// before. Only a tail can be in error.
func (j *Journal) Render(tail Tail) (string, error) { return prompt(j, tail, asText) }

// Messages gives the same as chat messages, in which this mind is the assistant.
func (j *Journal) Messages(tail Tail) ([]Message, error) { return prompt(j, tail, asMessages) }

func prompt[T any](j *Journal, tail Tail, form func(head string, blocks []block) T) (written T, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	blocks, err := j.tail(tail)
	if err == nil {
		written = form(j.state.head, slices.Concat(j.state.blocks, blocks))
	}
	return written, err
}

func (j *Journal) tail(tail Tail) ([]block, error) {
	if err := cmp.Or(checkText("the guidance", tail.Guidance, optional), checkTurns(tail.Turns, tail.When, optional)); err != nil {
		return nil, err
	}
	for _, hit := range tail.Memories {
		if err := checkEntry(hit.Entry); err != nil {
			return nil, err
		}
	}
	var coming block
	if turns := withText(tail.Turns); len(turns) > 0 {
		coming = renderEpoch(Epoch{j.state.lived + 1, turns, tail.When}, j.state.speaker)
	}
	return []block{coming, renderMemories(tail.Memories, j.state.owner), renderGuidance(tail.Guidance)}, nil
}

// Observe corrects the estimate with the engine's count of the prompt just sent. Call it before the next Append.
func (j *Journal) Observe(promptTokens int, tail Tail) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	blocks, err := j.tail(tail)
	if err := cmp.Or(checkCount("promptTokens", promptTokens, 1), err); err != nil {
		return err
	}
	j.meter.correct(j.meter.prefix(&j.state)+j.meter.weigh(asText("", blocks)), promptTokens)
	return nil
}

// Usage says how full the journal is, and whether a dream is due.
func (j *Journal) Usage() Usage {
	j.mu.Lock()
	defer j.mu.Unlock()
	s, m := &j.state, &j.meter
	asked := m.count(renderGuidance(j.sizes.instruction(s.lived, s.lived)).text)
	_, due := j.epochsToDrop(false)
	return Usage{m.tokens(m.prefix(s)), j.budget, asked + j.sizes.replyTokens(), due}
}
