package journal_test

// Most behaviour is held to the Python library's by tests/journal/test_go.py. These tests are of what only Go has.

import (
	"context"
	"errors"
	"fmt"
	"math/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"lanewright/go/journal"
)

var ctx = context.Background()

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func prefix(j *journal.Journal) string {
	text, _ := j.Render(journal.Tail{})
	return text
}

func open(t testing.TB, path string, waves int) *journal.Journal {
	t.Helper()
	j, err := journal.Open(journal.Config{Owner: "Ego", BudgetTokens: 200, Path: path})
	check(t, err)
	t.Cleanup(func() { j.Close() })
	for i := range waves {
		_, err := j.Append([]journal.Turn{{Speaker: "World", Text: fmt.Sprint("Wave ", i, " breaks.")}}, "")
		check(t, err)
	}
	return j
}

func TestEachRenderExtendsTheLastAndNothingIsLost(t *testing.T) {
	for seed := range int64(50) {
		random, j := rand.New(rand.NewSource(seed)), open(t, "", 0)
		check(t, j.Pin("rope", "Mend the rope."))
		var lived []string
		for i := range 60 {
			before, text := prefix(j), fmt.Sprint(strings.Repeat("tide\nEgo: ", random.Intn(8)), i)
			_, err := j.Append([]journal.Turn{{Speaker: "World", Text: text}}, "")
			check(t, err)
			lived = append(lived, text)
			if now := prefix(j); !strings.HasPrefix(now, before) || strings.Contains(now, "\nEgo:") {
				t.Fatalf("seed %d: %q follows %q", seed, now, before)
			}
			_, err = j.Dream(ctx, nil, journal.DreamOptions{})
			check(t, err)
		}
		same := func(epoch journal.Epoch, text string) bool { return epoch.Turns[0].Text == text }
		if !slices.EqualFunc(j.Life(), lived, same) || len(j.Dreams()) == 0 || !strings.Contains(prefix(j), "Mend the rope.") {
			t.Fatalf("seed %d lost an epoch or the pin, or never dreamt", seed)
		}
	}
}

func TestACancelledDreamChangesNothingAndKeepsItsCause(t *testing.T) {
	for _, modelNotices := range []bool{true, false} {
		j := open(t, "", 30)
		before := prefix(j)
		ending, cancel := context.WithCancel(ctx)
		dream, err := j.Dream(ending, func(ctx context.Context, _ journal.Request) (string, error) {
			if cancel(); modelNotices {
				return "", ctx.Err()
			}
			return "nonsense", nil
		}, journal.DreamOptions{Fallback: true})
		cancel()
		if dream != nil || !errors.Is(err, journal.ErrDream) || !errors.Is(err, context.Canceled) || prefix(j) != before {
			t.Errorf("got %v, %v", dream, err)
		}
	}
}

func TestCallersCannotChangeMemoryThroughASlice(t *testing.T) {
	j, turns := open(t, "", 30), []journal.Turn{{Speaker: "World", Text: "Dusk."}}
	check(t, j.Pin("rope", "Mend it."))
	dream, err := j.Dream(ctx, nil, journal.DreamOptions{})
	check(t, err)
	epoch, err := j.Append(turns, "")
	check(t, err)
	everything := func() string { return fmt.Sprint(j.Life(), j.Dreams(), j.Ledger(), j.Pins()) }
	before := everything()

	turns[0].Text, epoch.Turns[0].Text, j.Epochs()[0].Turns[0].Text, j.Archive().Entries()[0].Text = "x", "x", "x", "x"
	dream.Lines[0], j.Dreams()[0].Lines[0], j.Ledger()[0], j.Pins()[0].Text = "x", "x", "x", "x"

	if everything() != before {
		t.Error("the journal changed")
	}
}

func TestGoroutinesLoseNoEpoch(t *testing.T) {
	path := t.TempDir()
	j := open(t, path, 0)
	var group sync.WaitGroup
	for speaker := range 4 {
		group.Add(1)
		go func() {
			defer group.Done()
			for i := range 25 {
				_, appended := j.Append([]journal.Turn{{Speaker: fmt.Sprint(speaker), Text: fmt.Sprint("Wave ", i)}}, "")
				_, searched := j.Reminisce(ctx, "wave", 50)
				_, dreamt := j.Dream(ctx, nil, journal.DreamOptions{})
				if appended != nil || searched != nil || dreamt != nil && !errors.Is(dreamt, journal.ErrDream) {
					t.Error(appended, searched, dreamt)
				}
			}
		}()
	}
	group.Wait()
	check(t, j.Close())
	if lived := len(open(t, path, 0).Life()); lived != 100 {
		t.Errorf("%d epochs are left of 100", lived)
	}
}

func TestASecondWriterIsRefusedUntilTheFirstCloses(t *testing.T) {
	path := t.TempDir()
	first := open(t, path, 1)
	if _, err := journal.Open(journal.Config{Owner: "Ego", BudgetTokens: 200, Path: path}); !errors.Is(err, journal.ErrStore) {
		t.Errorf("the second writer got %v", err)
	}
	check(t, first.Close())
	if err := first.Pin("rope", "Mend it."); !errors.Is(err, journal.ErrStore) {
		t.Errorf("a closed journal gave %v", err)
	}
	if prefix(open(t, path, 0)) != prefix(first) {
		t.Error("the life did not continue")
	}
}

func TestEpochsStayUntilTheArchiveHasThem(t *testing.T) {
	path := t.TempDir()
	j := open(t, path, 30)
	before := prefix(j)
	check(t, os.Remove(filepath.Join(path, "archive.jsonl")))

	_, err := j.Dream(ctx, nil, journal.DreamOptions{})

	check(t, j.Close())
	if !errors.Is(err, journal.ErrStore) || prefix(j) != before || prefix(open(t, path, 0)) != before {
		t.Errorf("got %v, and %q", err, prefix(j))
	}
}

func TestADreamCutOffByACrashIsDreamtAgainWithNoDuplicates(t *testing.T) {
	path := t.TempDir()
	j, file := open(t, path, 30), filepath.Join(path, "journal.jsonl")
	before, err := os.ReadFile(file)
	check(t, err)
	_, err = j.Dream(ctx, nil, journal.DreamOptions{})
	check(t, errors.Join(err, j.Close(), os.WriteFile(file, before, 0o600)))

	again := open(t, path, 0)
	_, err = again.Dream(ctx, nil, journal.DreamOptions{})

	if err != nil || prefix(again) != prefix(j) || !slices.Equal(again.Archive().Entries(), j.Archive().Entries()) {
		t.Errorf("got %v, and %d entries for %d", err, again.Archive().Len(), j.Archive().Len())
	}
}

func TestAnEmbeddingsErrorComesBack(t *testing.T) {
	down := errors.New("down")
	for want, vectors := range map[error][][]float32{down: nil, journal.ErrInput: {{1}, {1, 2}}} {
		archive, err := journal.OpenArchive(journal.ArchiveConfig{Embed: func(context.Context, []string) ([][]float32, error) {
			if vectors == nil {
				return nil, down
			}
			return vectors, nil
		}})
		check(t, err)
		check(t, errors.Join(archive.Add(journal.Entry{ID: "1", Text: "Tide."}), archive.Add(journal.Entry{ID: "2", Text: "Salt."})))
		if _, err := archive.Search(ctx, "tide", 1); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestAnAppendToAFileThatWasReplacedIsNotAcknowledged(t *testing.T) {
	for _, inPlace := range []bool{false, true} {
		path := t.TempDir()
		j, file := open(t, path, 0), filepath.Join(path, "journal.jsonl")
		saved, err := os.ReadFile(file)
		check(t, err)
		if inPlace {
			check(t, j.Pin("rope", "Mend it."))
		} else {
			check(t, os.Rename(file, file+"~"))
		}
		check(t, os.WriteFile(file, saved, 0o600))
		if err := j.Pin("sail", "Patch it."); !errors.Is(err, journal.ErrStore) {
			t.Errorf("in place %v: got %v", inPlace, err)
		}
	}
}

func TestLikelySlipsAreBadInput(t *testing.T) {
	_, partial := journal.Open(journal.Config{Owner: "Ego", BudgetTokens: 200, Policy: &journal.Policy{DreamAt: 0.9}})
	j, err := journal.Open(journal.Config{Owner: "Ego", BudgetTokens: 200, CountTokens: func(string) int { return -1 }})
	check(t, err)
	_, negative := j.Append([]journal.Turn{{Speaker: "World", Text: "Dusk."}}, "")
	_, missing := j.Reminisce(ctx, "tide", 50, nil)
	_, empty := j.Messages(journal.Tail{Memories: make([]journal.Hit, 1)})
	for i, err := range []error{partial, negative, missing, empty} {
		if !errors.Is(err, journal.ErrInput) {
			t.Errorf("slip %d gave %v", i, err)
		}
	}
	if usage := j.Usage(); usage.Tokens < 0 {
		t.Errorf("got %+v", usage)
	}
}
