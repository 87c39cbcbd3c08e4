package journal

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
)

// A state changes only by applying a record, so a life that is replayed is the life that was lived.
type state struct {
	owner, speaker   string
	system, identity string
	ledger           []string
	pins             []Pin
	headPins         []Pin // those open at the last dream
	head             string
	blocks           []block
	lived            int
	archived         []Epoch
	dreams           []Dream
	surfaced         map[string]int // the epoch in which a memory last came up
	scale            int
}

// An episode is named by its contents, so that archiving it again after a crash adds nothing,
// and two lives never collide.
func episodeName(kind string, number int, contents []string) string {
	digest := sha256.New()
	for _, part := range contents {
		fmt.Fprintf(digest, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%s-%d-%x", kind, number, digest.Sum(nil)[:8])
}

func (s *state) epochEntries(epoch Epoch, key string) (entries []Entry) {
	contents := []string{s.owner, epoch.When}
	for _, turn := range epoch.Turns {
		contents = append(contents, turn.Speaker, turn.Text)
	}
	episode := episodeName("epoch", epoch.Number, contents)
	for i, turn := range epoch.Turns {
		id := fmt.Sprint(episode, ".", i+1)
		entries = append(entries, Entry{id, turn.Text, turn.Speaker, episode, epoch.When, s.owner, key})
	}
	return entries
}

func (s *state) ledgerEntries(dream int, lines []string) (entries []Entry) {
	episode := episodeName("ledger", dream, slices.Concat([]string{s.owner}, lines))
	for i, line := range lines {
		entries = append(entries, Entry{ID: fmt.Sprint(episode, ".", i+1), Text: line, Episode: episode, Owner: s.owner})
	}
	return entries
}

// droppedEntries is all that dreams have put in the archive, but for its keys.
func (s *state) droppedEntries() (entries []Entry) {
	var ledger []string
	for _, dream := range s.dreams {
		for _, epoch := range s.archived[dream.FirstDropped-1:][:dream.Dropped] {
			entries = append(entries, s.epochEntries(epoch, "")...)
		}
		ledger = append(ledger, dream.Lines...)
		entries = append(entries, s.ledgerEntries(dream.Number, ledger[:dream.Spilled])...)
		ledger = ledger[dream.Spilled:]
	}
	return entries
}

func (s *state) epochs() []Epoch {
	var found []Epoch
	for _, each := range s.blocks {
		if each.epoch != nil {
			found = append(found, Epoch{each.epoch.Number, slices.Clone(each.epoch.Turns), each.epoch.When})
		}
	}
	return found
}

func (s *state) findPin(id string) int {
	return slices.IndexFunc(s.pins, func(pin Pin) bool { return pin.ID == id })
}

func (s *state) apply(r record) error {
	unexpected := fmt.Errorf("a record of type '%s' is not expected", r.kind())
	if (r.kind() == "begin") == (s.owner != "") {
		return unexpected
	}
	switch r := r.(type) {
	case beginRecord:
		if err := cmp.Or(checkName("owner", r.Owner, required), checkLabel("speaker", r.Speaker)); err != nil {
			return err
		}
		s.owner, s.speaker, s.system, s.identity = r.Owner, r.Speaker, r.System, r.Identity
	case systemRecord:
		s.system = r.System
	case dreamRecord:
		if err := s.applyDream(r); err != nil {
			return err
		}
	case epochRecord:
		return s.applyEpoch(r)
	case pinRecord:
		if s.findPin(r.ID) >= 0 {
			return fmt.Errorf("pin '%s' is open already", r.ID)
		}
		s.pins, s.blocks = append(s.pins, Pin(r)), append(s.blocks, renderPinOpened(Pin(r)))
		return nil
	case unpinRecord:
		at := s.findPin(r.ID)
		if at < 0 {
			return fmt.Errorf("pin '%s' is not open", r.ID)
		}
		s.pins, s.blocks = slices.Delete(s.pins, at, at+1), append(s.blocks, renderPinClosed(r.ID))
		return nil
	default:
		return unexpected
	}
	s.head = renderHead(s.system, s.ledger, s.identity, s.headPins)
	return nil
}

func (s *state) applyEpoch(r epochRecord) error {
	epoch := Epoch{Number: r.Number, When: r.When}
	for i, pair := range r.Turns {
		if len(pair) != 2 {
			return fmt.Errorf("turn %d is not a pair", i+1)
		}
		epoch.Turns = append(epoch.Turns, Turn{pair[0], pair[1]})
	}
	if err := checkTurns(epoch.Turns, r.When, required); err != nil {
		return err
	}
	if r.Number != s.lived+1 || len(r.Turns) == 0 || r.Scale < 1 || r.Scale > maxScale {
		return fmt.Errorf("epoch %d is expected", s.lived+1)
	}
	for _, name := range r.Surfaced {
		s.surfaced[name] = r.Number
	}
	s.blocks, s.lived, s.scale = append(s.blocks, renderEpoch(epoch, s.speaker)), r.Number, r.Scale
	return nil
}

func (s *state) applyDream(r dreamRecord) error {
	epochs, ledger := s.epochs(), slices.Concat(s.ledger, r.Lines)
	if r.Dropped < 0 || r.Dropped > len(epochs) || r.Spilled < 0 || r.Spilled > len(ledger) {
		return errors.New("the dream drops more than there is")
	}
	dream := Dream{
		Number: len(s.dreams) + 1, AfterEpoch: s.lived, FirstDropped: len(s.archived) + 1, Dropped: r.Dropped,
		Identity: r.Identity, Similarity: float64(r.Similarity) / 1000, Lines: r.Lines, Spilled: r.Spilled,
		Extractive: r.Extractive, TokensBefore: r.TokensBefore, TokensAfter: r.TokensAfter,
	}
	for _, a := range r.Attempts {
		attempt := Attempt{float64(a.Temperature) / 1000, a.Passage, float64(a.Similarity) / 1000, a.Outcome}
		dream.Attempts = append(dream.Attempts, attempt)
	}
	s.dreams = append(s.dreams, dream)
	s.archived = append(s.archived, epochs[:r.Dropped]...)
	s.blocks = slices.DeleteFunc(s.blocks, func(b block) bool { return b.epoch == nil || b.epoch.Number <= len(s.archived) })
	s.identity, s.ledger, s.headPins = r.Identity, ledger[r.Spilled:], slices.Clone(s.pins)
	return nil
}
