// Lives plays scripted lives, one JSON line each, and prints what happened, for comparison with the Python library.
// tests/journal/lives.py writes the scripts and has the same player.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"lanewright/go/journal"
)

// text stands in for a string that JSON cannot carry: U+E000 becomes a byte that is not UTF-8.
type text string

func (t text) String() string { return strings.ReplaceAll(string(t), "\ue000", "\xff") }

type step struct {
	Do                                                   string
	ID, Text, Speaker, Episode, When, Key, Owner, System text
	Turns                                                [][2]text
	Replies                                              []*text // a null one fails
	Number                                               int
	Fallback, Force, Other, Reader                       bool
}

type life struct {
	Owner, Speaker, System, Identity, Folder string
	Budget                                   int
	Policy                                   *journal.Policy
	Tokenizer, Embed                         bool
	Steps                                    []step
}

type player struct {
	life
	journal  *journal.Journal
	memories []journal.Hit
	other    *journal.Archive // another mind's
}

var ctx = context.Background()

func main() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		policy := journal.DefaultPolicy()
		p := player{life: life{Policy: &policy}, other: &journal.Archive{}}
		if err := in.Decode(&p.life); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		var results []any
		for _, s := range p.Steps {
			result, err := p.play(s)
			if err != nil {
				result = map[string]string{"error": kind(err), "message": err.Error()}
			}
			results = append(results, result)
		}
		if p.journal != nil {
			p.journal.Close()
		}
		if err := out.Encode(results); err != nil {
			log.Fatal(err)
		}
	}
}

func kind(err error) string {
	switch {
	case errors.Is(err, journal.ErrDream):
		return "DreamError"
	case errors.Is(err, journal.ErrStore):
		return "StoreError"
	case errors.Is(err, journal.ErrInput):
		return "InputError"
	}
	return "unknown"
}

func (p *player) play(s step) (any, error) {
	j, tail := p.journal, journal.Tail{When: s.When.String(), Memories: p.memories, Guidance: s.Text.String()}
	for _, turn := range s.Turns {
		tail.Turns = append(tail.Turns, journal.Turn{Speaker: turn[0].String(), Text: turn[1].String()})
	}
	if s.Do == "open" {
		return p.open(s)
	} else if j == nil {
		return nil, nil
	}
	switch s.Do {
	case "append":
		epoch, err := j.Append(tail.Turns, tail.When)
		return epoch.Number, err
	case "pin":
		return nil, j.Pin(s.ID.String(), s.Text.String())
	case "unpin":
		return nil, j.Unpin(s.ID.String())
	case "observe":
		return nil, j.Observe(s.Number, tail)
	case "prompt":
		text, _ := j.Render(tail)
		messages, err := j.Messages(tail)
		return []any{text, messages}, err
	case "look":
		usage := j.Usage()
		text, err := j.Render(journal.Tail{})
		return []any{text, usage.Tokens, usage.DreamTokens, usage.DreamDue, usage.OverBudget()}, err
	case "life":
		return rows(j.Life(), func(e journal.Epoch) []any {
			return []any{e.Number, e.When, rows(e.Turns, func(t journal.Turn) []any { return []any{t.Speaker, t.Text} })}
		}), nil
	case "dream":
		return p.dream(s)
	case "add":
		archive := j.Archive()
		if s.Other {
			archive = p.other
		}
		return nil, archive.Add(journal.Entry{
			ID: s.ID.String(), Text: s.Text.String(), Speaker: s.Speaker.String(),
			Episode: s.Episode.String(), When: s.When.String(), Key: s.Key.String(), Owner: s.Owner.String(),
		})
	case "search":
		hits, err := j.Archive().Search(ctx, s.Text.String(), s.Number)
		return rows(hits, p.hit), err
	case "reminisce":
		var err error
		p.memories, err = j.Reminisce(ctx, s.Text.String(), s.Number, p.other)
		return rows(p.memories, p.hit), err
	}
	return nil, fmt.Errorf("no step %q", s.Do)
}

// open gives the number of warnings.
func (p *player) open(s step) (_ any, err error) {
	var warnings strings.Builder
	config := journal.Config{
		Owner: p.Owner, Speaker: p.Speaker, BudgetTokens: p.Budget, System: cmp.Or(s.System.String(), p.System), Identity: p.Identity,
		Policy: p.Policy, Logger: slog.New(slog.NewTextHandler(&warnings, nil)),
	}
	if p.journal != nil {
		p.journal.Close()
	}
	if p.Folder != "" {
		config.Path = filepath.Join(os.Args[1], p.Folder)
	}
	if s.Reader {
		config.ReadOnly, config.Owner, config.BudgetTokens = true, "", 0
	}
	if p.Tokenizer {
		config.CountTokens = func(text string) int { return strings.Count(text, " ") + strings.Count(text, "\n") }
	}
	if p.Embed {
		if config.Archive, err = journal.OpenArchive(journal.ArchiveConfig{Embed: byteCounts}); err != nil {
			return nil, err
		}
	}
	p.journal, err = journal.Open(config)
	return strings.Count(warnings.String(), "\n"), err
}

func byteCounts(_ context.Context, texts []string) ([][]float32, error) {
	vectors := make([][]float32, len(texts))
	for i, text := range texts {
		vectors[i] = make([]float32, 13)
		for _, b := range []byte(strings.ToValidUTF8(text, "")) {
			vectors[i][b%13]++
		}
	}
	return vectors, nil
}

func (p *player) dream(s step) (any, error) {
	var model journal.Model
	asked := [][]any{}
	if len(s.Replies) > 0 {
		model = func(_ context.Context, r journal.Request) (string, error) {
			reply := s.Replies[len(asked)%len(s.Replies)]
			asked = append(asked, []any{r.Text, r.Messages, r.Temperature, r.MaxTokens})
			if reply == nil {
				return "", errors.New("down")
			}
			return reply.String(), nil
		}
	}
	d, err := p.journal.Dream(ctx, model, journal.DreamOptions{Fallback: s.Fallback, Force: s.Force})
	if d == nil {
		return nil, err
	}
	attempts := rows(d.Attempts, func(a journal.Attempt) []any { return []any{a.Outcome, a.Temperature, a.Passage, a.Similarity} })
	return []any{
		attempts, d.Extractive, d.Spilled, d.Dropped, d.FirstDropped, d.Identity, d.Similarity, d.Lines,
		d.TokensBefore, d.TokensAfter, asked,
	}, nil
}

// With vectors, the two languages add in different ways, and only the order of hits is compared.
func (p *player) hit(h journal.Hit) []any {
	if p.Embed {
		return []any{h.ID, h.Text, h.Owner, h.Key}
	}
	return []any{h.ID, h.Text, h.Owner, h.Key, h.Score, h.Relevance}
}

func rows[T any](items []T, row func(T) []any) [][]any {
	found := [][]any{}
	for _, item := range items {
		found = append(found, row(item))
	}
	return found
}
