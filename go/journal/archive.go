package journal

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// ArchiveConfig describes an archive. The zero value is one in memory.
type ArchiveConfig struct {
	Path       string // of its file; empty means in memory
	ReadOnly   bool
	Embed      EmbedFunc    // makes search hybrid
	EmbedQuery EmbedFunc    // if the model treats queries otherwise
	Logger     *slog.Logger // for warnings; the default logger if nil
}

// An Archive holds what a journal has dropped, or anything else worth finding again. It is safe for concurrent use.
// The zero value is an empty archive in memory.
type Archive struct {
	mu       sync.Mutex
	entries  []Entry
	ids      set[string]
	episodes map[string][]int
	log      *logFile
	owner    string // of what is added without one, in a journal's own archive

	searching sync.Mutex // apart from mu, so that a slow embedding holds up no dream
	index     *index     // filled when it is first searched, so that opening and adding stay cheap
	vectors   *vectors
}

// OpenArchive opens an archive, and creates its file if need be.
func OpenArchive(config ArchiveConfig) (*Archive, error) {
	a := &Archive{}
	if config.Embed != nil {
		a.vectors = &vectors{embed: config.Embed, embedQuery: config.EmbedQuery}
		if config.EmbedQuery == nil {
			a.vectors.embedQuery = config.Embed
		}
	} else if config.EmbedQuery != nil {
		return nil, fail(ErrInput, "EmbedQuery is for queries only; give Embed as well")
	}
	if config.Path == "" {
		if config.ReadOnly {
			return nil, fail(ErrInput, "ReadOnly needs a Path; give the archive's file")
		}
		return a, nil
	}
	var err error
	if a.log, err = openLog(config.Path, "archive", config.ReadOnly, a.replay); err != nil {
		return nil, err
	}
	if err := a.log.start(config.Logger); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Path is that of the archive's file, or empty if it is in memory.
func (a *Archive) Path() string {
	if a.log == nil {
		return ""
	}
	return a.log.path
}

// Close lets another writer in. Nothing waits to be saved, and search still works.
func (a *Archive) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.close()
}

// Len is the number of entries.
func (a *Archive) Len() int { return len(a.snapshot()) }

// Entries gives every entry, in the order they were added.
func (a *Archive) Entries() []Entry { return slices.Clone(a.snapshot()) }

// Entries never change once added, so the slice can be read without the lock.
func (a *Archive) snapshot() []Entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.entries
}

// Episode gives the entries of one episode, in order.
func (a *Archive) Episode(name string) []Entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	var found []Entry
	for _, place := range a.episodes[name] {
		found = append(found, a.entries[place])
	}
	return found
}

// Add adds one entry. Add an episode's entries in the order they happened.
// With a path, each is on the disk when Add returns.
func (a *Archive) Add(entry Entry) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	entry.Owner = cmp.Or(entry.Owner, a.owner)
	if err := a.check(entry); err != nil {
		return err
	}
	return a.store([]Entry{entry})
}

// Search gives at most k hits, best first. The context is for the embedding function.
func (a *Archive) Search(ctx context.Context, text string, k int) ([]Hit, error) {
	if len(text) > maxTextBytes {
		return nil, fail(ErrInput, "the query is longer than %d bytes; shorten it", maxTextBytes)
	}
	if err := checkCount("k", k, 0); err != nil {
		return nil, err
	}
	a.searching.Lock()
	defer a.searching.Unlock()
	entries := a.snapshot()
	if len(entries) == 0 || k == 0 || strings.Trim(text, spaces) == "" {
		return nil, nil
	}
	if a.index == nil {
		a.index = newIndex()
	}
	for _, entry := range entries[len(a.index.entries):] {
		a.index.add(entry)
	}
	var closeness []float64
	if a.vectors != nil {
		var err error
		if closeness, err = a.vectors.closeness(ctx, entries, a.index, text); err != nil {
			return nil, err
		}
	}
	var hits []Hit
	q := a.index.readQuery(text)
	for _, each := range a.index.rank(q, k, closeness) {
		hits = append(hits, Hit{entries[each.place], each.score, a.index.relevance(q, each.place, closeness)})
	}
	return hits, nil
}

func (a *Archive) check(entry Entry) error {
	err := checkEntry(entry)
	if err == nil && a.ids[entry.ID] {
		return fail(ErrInput, "entry '%s' is in the archive already, and stays as it is; choose another id", entry.ID)
	}
	return err
}

func checkEntry(entry Entry) error {
	of := " of entry '" + entry.ID + "'"
	return cmp.Or(
		checkName("the entry's id", entry.ID, required),
		checkText("the text"+of, entry.Text, required),
		checkText("the key"+of, entry.Key, optional),
		checkName("the speaker"+of, entry.Speaker, optional),
		checkName("the episode"+of, entry.Episode, optional),
		checkName("the when"+of, entry.When, optional),
		checkName("the owner"+of, entry.Owner, optional),
	)
}

// keep stores those that are new, and counts them. A dream repeats some after a crash.
// A reader holds them in memory only.
func (a *Archive) keep(entries []Entry, readOnly bool) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	entries = slices.DeleteFunc(entries, func(entry Entry) bool { return a.ids[entry.ID] })
	if !readOnly {
		return len(entries), a.store(entries)
	}
	for _, entry := range entries {
		a.hold(entry)
	}
	return len(entries), nil
}

func (a *Archive) store(entries []Entry) error {
	if a.log != nil && len(entries) > 0 {
		records := make([]record, len(entries))
		for i, entry := range entries {
			records[i] = entryRecord(entry)
		}
		if _, err := a.log.append(records...); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		a.hold(entry)
	}
	return nil
}

func (a *Archive) replay(r record) error {
	entry, ok := r.(entryRecord)
	if !ok {
		return fmt.Errorf("a record of type '%s' is not expected", r.kind())
	}
	if err := a.check(Entry(entry)); err != nil {
		return err
	}
	a.hold(Entry(entry))
	return nil
}

func (a *Archive) hold(entry Entry) {
	if a.ids == nil {
		a.ids, a.episodes = set[string]{}, map[string][]int{}
	}
	a.ids[entry.ID] = true
	if entry.Episode != "" {
		a.episodes[entry.Episode] = append(a.episodes[entry.Episode], len(a.entries))
	}
	a.entries = append(a.entries, entry)
}
