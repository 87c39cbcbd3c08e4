package journal

// One dream's talk with the model: what to ask, what to believe, and what to quote if nothing can be. No I/O.

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	instruction = "Pause. Epochs %[1]v to %[2]v are about to leave your memory. " +
		"Answer in two parts, under these two headings.\n" +
		"IDENTITY: a fresh passage of at most %[3]v words, in the first person, on who you have become.\n" +
		"LEDGER: at most %[4]v lines on what happened in those epochs, neutral and in the third person, with names. " +
		"Start each line like this: - Epoch %[1]v:"
	lineWeight = 200
	lately     = `Lately I said: "`

	accepted, tooSimilar, noPassage, noLedger = "accepted", "too similar", "no passage", "no ledger"
)

var (
	askedTerms  = setOf(terms(fmt.Sprintf(instruction, "", "", "", "")))
	quoted      = regexp.MustCompile("\"[^\"]*\"|\u201c[^\u201c\u201d]*\u201d")
	firstPerson = regexp.MustCompile("(?:^|[^A-Za-z])(?:I|[Mm]y|[Ww]e|[Oo]ur)[ ,'\u2019]")
	english     = setOf([]string{"the", "and", "with", "who", "that", "his", "she", "they"})
	refusal     = regexp.MustCompile("^(?:(?:i m |i am )?sorry |i apologi[sz]e )?(?:but )?" +
		"(?:as an ai|i (?:can t|cannot|won t|m unable to|am unable to) " +
		"(?:help|assist|comply|fulfill?|provide|do) (?:with|that|this))")
	ownWords = setOf([]string{"i", "me", "my", "myself", "we", "our"})
)

type sizes struct{ passageTokens, lines int }

// A dream fills at most about a quarter of the ledger, so that most dreams leave its start cached.
func sizesOf(budget int, policy Policy) sizes {
	return sizes{min(max(budget/12, 30), 300), min(max(share(budget, policy.Ledger)/160, 2), 12)}
}

func (s sizes) replyTokens() int { return s.passageTokens*3/2 + s.lines*50 + 20 }

func (s sizes) instruction(first, last int) string {
	return fmt.Sprintf(instruction, first, last, s.passageTokens*2/3, s.lines)
}

// similarity is Dice's coefficient over the two passages' terms, in thousandths.
func similarity(one, other string) int {
	first, second := setOf(terms(one)), setOf(terms(other))
	if total := len(first) + len(second); total > 0 {
		return 2000 * first.shared(second) / total
	}
	if one == other {
		return 1000
	}
	return 0
}

func isEcho(found set[string]) bool { return 5*found.shared(askedTerms) >= 4*len(found) }

type dreaming struct {
	epochs          []Epoch
	attempts        []attemptRecord
	speaker, before string
	ledger          []string
	policy          Policy
	sizes           sizes
	terms           []set[string]  // of each epoch
	spread          map[string]int // the number of epochs that have a term

	passage    string
	lines      []ledgerLine
	hasLines   bool // even if the ledger holds them all already
	extractive []string
}

func newDreaming(epochs []Epoch, s *state, policy Policy, sizes sizes) *dreaming {
	d := &dreaming{
		epochs: epochs, speaker: s.speaker, before: s.identity, ledger: s.ledger, policy: policy, sizes: sizes,
		spread: map[string]int{}, attempts: []attemptRecord{}, extractive: []string{},
	}
	for _, epoch := range epochs {
		var all []string
		for _, turn := range epoch.Turns {
			all = append(append(all, terms(turn.Speaker)...), terms(turn.Text)...)
		}
		found := setOf(all)
		for term := range found {
			d.spread[term]++
		}
		d.terms = append(d.terms, found)
	}
	return d
}

func (d *dreaming) wantsMore() bool {
	settled := d.hasLines && d.passage != "" && !d.isTooSimilar(d.passage)
	return len(d.epochs) > 0 && len(d.attempts) <= d.policy.Retries && !settled
}

// temperature is that of the next request, in thousandths.
func (d *dreaming) temperature() int {
	heat := thousandths(d.policy.Temperature)
	for _, attempt := range d.attempts {
		if attempt.Outcome == tooSimilar {
			heat += thousandths(d.policy.TemperatureStep)
		}
	}
	return min(heat, 2000) // the protocol allows no more
}

// hear keeps the best of each part so far: a small model often gets one right at a time.
func (d *dreaming) hear(reply string) {
	passage, loose, rows := readReply(reply)
	var lines []ledgerLine
	ties := 3
	for _, row := range rows {
		if line, ok := d.event(row.epoch, clip(row.text, lineWeight)); ok {
			lines, ties = append(lines, line), 1
		}
	}
	if passage == "" && lines != nil { // prose with neither a heading nor a ledger line is chat, not a dream
		passage = loose
	}
	if lines != nil && !d.hasLines {
		d.lines, d.hasLines = d.fresh(lines), true
	}
	attempt := attemptRecord{Temperature: d.temperature(), Outcome: noPassage}
	if passage = d.fitted(passage); d.isPassage(passage, ties) {
		attempt.Passage, attempt.Similarity, attempt.Outcome = passage, similarity(passage, d.before), accepted
		if d.passage == "" || !d.isTooSimilar(passage) || attempt.Similarity < similarity(d.passage, d.before) {
			d.passage = passage
		}
		if d.isTooSimilar(passage) {
			attempt.Outcome = tooSimilar
		} else if !d.hasLines {
			attempt.Outcome = noLedger
		}
	} else if isReadable(reply) {
		attempt.Passage = clip(reply, lineWeight)
	}
	d.attempts = append(d.attempts, attempt)
}

// finish leaves the dream's result in passage, lines and extractive.
func (d *dreaming) finish(fallback bool) error {
	if len(d.epochs) == 0 {
		d.passage = d.before
		return nil
	}
	if d.passage == "" {
		d.passage, d.extractive = d.quotedPassage(), append(d.extractive, "identity")
	}
	if !d.hasLines {
		d.lines, d.extractive = d.quotedLines(), append(d.extractive, "ledger")
	}
	if len(d.extractive) > 0 && !fallback {
		return fail(ErrDream, "the model gave no usable %s in %d attempts; nothing changed; "+
			"dream again, or allow the extractive fallback", strings.Join(d.extractive, " or "), len(d.attempts))
	}
	return nil
}

func (d *dreaming) isTooSimilar(passage string) bool {
	return similarity(passage, d.before) > thousandths(d.policy.TooSimilar)
}

// fitted keeps whole sentences, each once, up to the passage's size.
func (d *dreaming) fitted(passage string) string {
	kept, seen, room := "", set[string]{}, 4*d.sizes.passageTokens
	for _, sentence := range sentences(passage) {
		if kept != "" && weigh(kept+sentence) > room {
			break
		}
		if bare := strings.TrimRight(sentence, " "); !seen[bare] {
			seen[bare], kept = true, kept+sentence
		}
	}
	return clip(kept, room)
}

func (d *dreaming) isPassage(passage string, ties int) bool {
	all := words(passage)
	distinct, found := setOf(all), setOf(terms(passage))
	if len(distinct) < 4 || 3*len(distinct) < len(all) || isEcho(found) {
		return false
	}
	markers := 0 // of English; other languages have one or another
	if distinct["is"] {
		markers++
	}
	for _, word := range all {
		if english[word] {
			markers++
		}
	}
	if markers >= 2 && distinct.shared(ownWords) == 0 || refusal.MatchString(strings.Join(all, " ")) {
		return false
	}
	own := setOf(terms(d.before), terms(d.speaker))
	for term := range found {
		if own[term] || d.spread[term] > 0 {
			ties--
		}
	}
	return ties <= 0
}

// event gives the line with its epoch, if it is in the third person and about these epochs.
func (d *dreaming) event(number int, line string) (ledgerLine, bool) {
	found := setOf(terms(line))
	if len(setOf(words(line))) < 3 || isEcho(found) || firstPerson.MatchString(quoted.ReplaceAllString(line, "")) {
		return ledgerLine{}, false
	}
	nearest, most := 0, 0
	for i, epoch := range d.epochs {
		if score := d.rarity(found, d.terms[i]); score > most {
			nearest, most = epoch.Number, score
		}
	}
	if first := d.epochs[0].Number; number < first || number >= first+len(d.epochs) {
		number = nearest
	}
	return ledgerLine{number, line}, most > 0
}

func (d *dreaming) rarity(found, among set[string]) int {
	total := 0
	for term := range found {
		if among[term] && d.spread[term] > 0 {
			total += 1_000_000 / d.spread[term]
		}
	}
	return total
}

func (d *dreaming) fresh(lines []ledgerLine) []ledgerLine {
	seen := setOf(d.ledger)
	lines = slices.DeleteFunc(lines, func(line ledgerLine) bool {
		known := seen[line.text]
		seen[line.text] = true
		return known
	})
	return lines[:min(len(lines), d.sizes.lines)]
}

// mostTelling gives epoch 0 if there is nothing to quote.
// What the mind was told comes before its own words, which are often longer, and which it can say again.
func (d *dreaming) mostTelling(epochs []Epoch, weight int, only string) (number int, quote Turn) {
	var most []int
	for _, epoch := range epochs {
		for _, turn := range epoch.Turns {
			if only != "" && only != turn.Speaker {
				continue
			}
			for _, sentence := range sentences(turn.Text) {
				sentence = clip(sentence, weight)
				found := setOf(terms(sentence))
				score := []int{-questions(sentence), 1, d.rarity(found, found)}
				if turn.Speaker == d.speaker {
					score[1] = 0
				}
				if slices.Compare(score, most) > 0 {
					number, quote, most = epoch.Number, Turn{turn.Speaker, sentence}, score
				}
			}
		}
	}
	return number, quote
}

func (d *dreaming) quotedLines() []ledgerLine {
	var lines []ledgerLine
	count, stretches := len(d.epochs), d.sizes.lines
	for i := range stretches {
		stretch := d.epochs[count*i/stretches : count*(i+1)/stretches]
		if number, quote := d.mostTelling(stretch, lineWeight-40, ""); number > 0 {
			lines = append(lines, ledgerLine{number, quote.Speaker + ` said: "` + quote.Text + `"`})
		}
	}
	return d.fresh(lines)
}

// quotedPassage lets the last passage stand, with one new quotation in place of any earlier one.
func (d *dreaming) quotedPassage() string {
	kept, _, _ := strings.Cut(d.before, lately)
	passage := cmp.Or(oneLine(kept), "I am "+d.speaker+".")
	if number, quote := d.mostTelling(d.epochs, 2*min(d.sizes.passageTokens, 80), d.speaker); number > 0 {
		if longer := passage + " " + lately + quote.Text + `"`; len(longer) <= maxTextBytes {
			return longer
		}
	}
	return cmp.Or(d.before, passage)
}
