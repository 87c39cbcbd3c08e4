package journal

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

const minBudget = 100

var dreamt = regexp.MustCompile("^epoch-[0-9]+-[0-9a-f]{16}$")

// Config describes a journal. Only Owner and BudgetTokens are required, and with ReadOnly neither is.
type Config struct {
	Owner        string
	BudgetTokens int
	System       string // "You are <speaker>." in a new life, and the stored text in one that continues
	Identity     string // the first passage of a new life
	Speaker      string // the name on this mind's own turns, if not Owner
	Path         string // a folder; opening it again continues the life; empty means in memory
	ReadOnly     bool
	Archive      *Archive // one of its own if nil
	CountTokens  func(text string) int
	Policy       *Policy
	Logger       *slog.Logger // for warnings; the default logger if nil
}

func (c Config) check() error {
	err := cmp.Or(
		checkName("Owner", c.Owner, presence(c.ReadOnly)),
		checkCount("BudgetTokens", c.BudgetTokens, minBudget),
		checkText("System", c.System, optional),
		checkText("Identity", c.Identity, optional),
	)
	switch {
	case err != nil:
		return err
	case c.Path == "" && c.ReadOnly:
		return fail(ErrInput, "ReadOnly needs a Path; give the journal's folder")
	case c.Path != "" && c.Archive != nil && c.Archive.Path() == "":
		return fail(ErrInput, "a journal on disk would lose its past to an archive in memory; give the archive a path")
	case c.Speaker != "":
		return checkLabel("Speaker", c.Speaker)
	}
	return nil
}

// Open begins a life, or continues the one at the config's Path.
func Open(config Config) (*Journal, error) {
	if config.ReadOnly {
		config.BudgetTokens = cmp.Or(config.BudgetTokens, maxCount)
	}
	j := &Journal{budget: config.BudgetTokens, policy: DefaultPolicy(), archive: config.Archive}
	if config.Policy != nil {
		j.policy = *config.Policy
	}
	if err := cmp.Or(config.check(), j.policy.check()); err != nil {
		return nil, err
	}
	j.sizes, j.state = sizesOf(j.budget, j.policy), state{surfaced: map[string]int{}, scale: 1000}
	for _, step := range []func(Config) error{j.replay, j.openArchive, j.checkNotWiped, j.start, j.restore, j.begin} {
		if err := step(config); err != nil {
			j.Close()
			return nil, err
		}
	}
	if j.ownsArchive {
		j.archive.owner = j.state.owner
	}
	j.meter = meter{countTokens: config.CountTokens, scale: 1000}
	if config.CountTokens == nil {
		j.meter.scale = j.state.scale
	}
	return j, nil
}

func (j *Journal) replay(c Config) (err error) {
	if c.Path == "" {
		return nil
	}
	if j.log, err = openLog(filepath.Join(c.Path, "journal.jsonl"), "journal", c.ReadOnly, j.state.apply); err != nil {
		return err
	}
	if c.Owner == "" && j.state.owner == "" {
		return fail(ErrStore, "%s: holds no life yet; check the path, or give the owner", j.log.path)
	}
	for _, each := range [][3]string{{"owner", j.state.owner, c.Owner}, {"speaker", j.state.speaker, c.Speaker}} {
		if name, stored, given := each[0], each[1], each[2]; stored != "" && given != "" && stored != given {
			return fail(ErrStore, "%s: its %s is '%s', not '%s'; give each mind a folder of its own",
				j.log.path, name, stored, given)
		}
	}
	return nil
}

func (j *Journal) openArchive(c Config) (err error) {
	if j.archive == nil {
		j.archive, j.ownsArchive = &Archive{}, true
	}
	if j.ownsArchive && c.Path != "" {
		path := filepath.Join(c.Path, "archive.jsonl")
		if _, err := os.Stat(path); len(j.state.archived) > 0 && errors.Is(err, fs.ErrNotExist) {
			return fail(ErrStore, "%s: missing; restore it, give the archive that this life was kept with, "+
				"or put an empty file there to rebuild it from the journal", path)
		}
		if j.archive.log, err = openLog(path, "archive", c.ReadOnly, j.archive.replay); err != nil {
			return err
		}
	}
	return nil
}

// An archive elsewhere may be shared with an earlier life, so only the one beside the journal tells.
func (j *Journal) checkNotWiped(c Config) error {
	if c.Path == "" || j.state.owner != "" {
		return nil
	}
	beside := filepath.Join(c.Path, "archive.jsonl")
	one, _ := os.Stat(beside)
	other, _ := os.Stat(j.archive.Path())
	lived := func(e Entry) bool { return dreamt.MatchString(e.Episode) && (j.ownsArchive || e.Owner == c.Owner) }
	if os.SameFile(one, other) && slices.ContainsFunc(j.archive.snapshot(), lived) {
		return fail(ErrStore, "%s: holds no life, but %s holds the past of one; restore it, or use a new folder",
			j.log.path, beside)
	}
	return nil
}

func (j *Journal) restore(c Config) error {
	count, err := j.archive.keep(j.state.droppedEntries(), c.ReadOnly)
	if err == nil && count > 0 {
		warn(c.Logger, "%s: %d entries were missing, and are restored from the journal", j.archive.Path(), count)
	}
	return err
}

// start comes after every check, so that a life that is refused is left untouched.
func (j *Journal) start(c Config) error {
	if err := j.log.start(c.Logger); err != nil || !j.ownsArchive {
		return err
	}
	return j.archive.log.start(c.Logger)
}

func (j *Journal) begin(c Config) error {
	if j.state.owner == "" {
		speaker := cmp.Or(c.Speaker, c.Owner)
		if err := checkLabel("Owner", speaker); err != nil {
			return err
		}
		r := beginRecord{c.Owner, speaker, cmp.Or(c.System, "You are "+speaker+"."), c.Identity}
		if c.ReadOnly {
			return j.state.apply(r)
		}
		return j.commit(r)
	}
	if c.ReadOnly || c.System == "" || c.System == j.state.system {
		return nil
	}
	warn(c.Logger, "%s: new system text; the next prompt is cold", j.log.path)
	return j.commit(systemRecord{c.System})
}

// Close lets another writer in. Nothing waits to be saved. An archive that was given stays open.
func (j *Journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ownsArchive {
		return errors.Join(j.archive.Close(), j.log.close())
	}
	return j.log.close()
}
