package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
)

// A record is one line of a file. Its fields stand in the order that the Python library writes them.
type record interface{ kind() string }

type (
	canaryRecord struct{}
	entryRecord  Entry
	pinRecord    Pin
	beginRecord  struct {
		Owner    string `json:"owner"`
		Speaker  string `json:"speaker"`
		System   string `json:"system"`
		Identity string `json:"identity"`
	}
	systemRecord struct {
		System string `json:"system"`
	}
	epochRecord struct {
		Number   int        `json:"number"`
		When     string     `json:"when"`
		Turns    [][]string `json:"turns"`
		Scale    int        `json:"scale"`
		Surfaced []string   `json:"surfaced"`
	}
	unpinRecord struct {
		ID string `json:"id"`
	}
	dreamRecord struct {
		Dropped      int             `json:"dropped"`
		Identity     string          `json:"identity"`
		Similarity   int             `json:"similarity"`
		Lines        []string        `json:"lines"`
		Spilled      int             `json:"spilled"`
		Extractive   []string        `json:"extractive"`
		Attempts     []attemptRecord `json:"attempts"`
		TokensBefore int             `json:"tokens_before"`
		TokensAfter  int             `json:"tokens_after"`
	}
	attemptRecord struct {
		Temperature int     `json:"temperature"`
		Passage     string  `json:"passage"`
		Similarity  int     `json:"similarity"`
		Outcome     Outcome `json:"outcome"`
	}
)

func (canaryRecord) kind() string { return "canary" }
func (entryRecord) kind() string  { return "entry" }
func (beginRecord) kind() string  { return "begin" }
func (systemRecord) kind() string { return "system" }
func (epochRecord) kind() string  { return "epoch" }
func (pinRecord) kind() string    { return "pin" }
func (unpinRecord) kind() string  { return "unpin" }
func (dreamRecord) kind() string  { return "dream" }

var recordTypes = []record{
	canaryRecord{}, entryRecord{}, beginRecord{}, systemRecord{}, epochRecord{}, pinRecord{}, unpinRecord{}, dreamRecord{},
}

// encodeRecord gives what follows the checksum on a line.
func encodeRecord(r record) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return nil, err
	}
	body, fields := fmt.Appendf(nil, `"type":%q`, r.kind()), bytes.TrimSpace(buffer.Bytes())[1:]
	if len(fields) > len("}") {
		body = append(body, ',')
	}
	return append(body, fields...), nil
}

// decodeRecord insists on every field, where encoding/json would leave a zero in its place.
func decodeRecord(line []byte) (record, error) {
	if !utf8.Valid(line) {
		return nil, errors.New("it is not UTF-8")
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		return nil, err
	}
	for _, empty := range recordTypes {
		if string(fields["type"]) != `"`+empty.kind()+`"` {
			continue
		}
		value := reflect.New(reflect.TypeOf(empty)).Elem()
		for i := range value.NumField() {
			name := value.Type().Field(i).Tag.Get("json")
			if string(fields[name]) == "null" || json.Unmarshal(fields[name], value.Field(i).Addr().Interface()) != nil {
				return nil, fmt.Errorf("'%s' is missing or of the wrong type", name)
			}
		}
		return value.Interface().(record), nil
	}
	return nil, fmt.Errorf("a record of type %.50s is not expected", fields["type"])
}
