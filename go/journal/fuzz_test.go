package journal

// `go test` runs the seeds; `go test -fuzz FuzzOpen` looks for more.

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

// signed gives each record its right checksum, so that a change to it reaches the decoder.
func signed(data []byte) []byte {
	lines, checksum := bytes.Split(data, []byte("\n")), uint32(0)
	for i, line := range lines {
		if bytes.HasPrefix(line, []byte(recordMark)) && len(line) > bodyOffset {
			checksum = crc32.Update(checksum, crc32.IEEETable, line[bodyOffset:])
			lines[i] = append(lineStart(checksum), line[bodyOffset:]...)
		}
	}
	return bytes.Join(lines, []byte("\n"))
}

func lived(t testing.TB, path string) *Journal {
	j, err := Open(Config{Owner: "Ego", BudgetTokens: 400, Path: path})
	for range 3 {
		if err == nil {
			_, err = j.Append([]Turn{{"World", "Is the boat sold?"}, {"Ego", "I sold the boat in May."}}, "8 May 2023")
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func FuzzOpen(f *testing.F) {
	ctx, folder := context.Background(), f.TempDir()
	files := []string{filepath.Join(folder, "journal.jsonl"), filepath.Join(folder, "archive.jsonl")}
	j := lived(f, folder)
	_, err := j.Dream(ctx, func(context.Context, Request) (string, error) { return "", nil }, DreamOptions{true, true})
	life, first := os.ReadFile(files[0])
	past, second := os.ReadFile(files[1])
	if err := errors.Join(err, first, second, j.Close()); err != nil {
		f.Fatal(err)
	}
	f.Add(life, past)
	f.Fuzz(func(t *testing.T, life, past []byte) {
		if err := errors.Join(os.WriteFile(files[0], signed(life), 0o600), os.WriteFile(files[1], signed(past), 0o600)); err != nil {
			t.Fatal(err)
		}
		j, err := Open(Config{Path: folder, ReadOnly: true, Logger: slog.New(slog.NewTextHandler(io.Discard, nil))})
		if errors.Is(err, ErrStore) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		memories, err := j.Reminisce(ctx, "when was the boat sold in May?", 100)
		if _, shown := j.Messages(Tail{Memories: memories}); err != nil || shown != nil || j.Usage().Tokens < 0 {
			t.Fatal(err, shown, j.Usage())
		}
	})
}

// Whatever the model answers, the dream's record must be one that opens again.
func FuzzReply(f *testing.F) {
	f.Add("IDENTITY: I sold the boat, and now I walk.\nLEDGER:\n- Epoch 1: Ego sold the boat.")
	f.Add(`<think>no</think>{"identity": "I am Ego, who sold a boat.", "ledger": ["(Epoch 2) The boat was sold."]}`)
	f.Fuzz(func(t *testing.T, reply string) {
		j := lived(t, "")
		d, _, _, _ := j.fallAsleep(true)
		d.hear(reply)
		finished := d.finish(true)
		_, r := j.settle(d)
		body, encoded := encodeRecord(r)
		if _, decoded := decodeRecord(append([]byte("{"), body...)); errors.Join(finished, encoded, decoded) != nil {
			t.Fatal(finished, encoded, decoded)
		}
	})
}
