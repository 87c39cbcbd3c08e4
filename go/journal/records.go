package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"unicode/utf8"
)

// A record is one line of a file. Its fields stand in the order that the Python library writes them.
type record interface{ kind() string }

type (
	canaryRecord struct{}
	entryRecord  struct {
		ID      string `json:"id"`
		Text    string `json:"text"`
		Speaker string `json:"speaker"`
		Episode string `json:"episode"`
		When    string `json:"when"`
		Owner   string `json:"owner"`
		Key     string `json:"key"`
	}
	pinRecord struct {
		ID   string `json:"id"`
		Text string `json:"text"`
	}
	beginRecord struct {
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
		Temperature int    `json:"temperature"`
		Passage     string `json:"passage"`
		Similarity  int    `json:"similarity"`
		Outcome     string `json:"outcome"`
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

func decodeRecord(line []byte) (record, error) {
	if !utf8.Valid(line) {
		return nil, errors.New("it is not UTF-8")
	}
	var fields map[string]json.RawMessage
	var kind string
	if err := json.Unmarshal(line, &fields); err != nil {
		return nil, err
	}
	if json.Unmarshal(fields["type"], &kind) == nil {
		for _, empty := range recordTypes {
			if empty.kind() == kind {
				value := reflect.New(reflect.TypeOf(empty)).Elem()
				err := decodeFields(fields, value)
				return value.Interface().(record), err
			}
		}
	}
	return nil, fmt.Errorf("a record of type %.50s is not expected", fields["type"])
}

func (a *attemptRecord) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	return decodeFields(fields, reflect.ValueOf(a).Elem())
}

// decodeFields insists on every field, where encoding/json would leave a zero in its place.
func decodeFields(fields map[string]json.RawMessage, into reflect.Value) error {
	for i := range into.NumField() {
		name, field := into.Type().Field(i).Tag.Get("json"), into.Field(i)
		raw := fields[name]
		if string(raw) == "null" || json.Unmarshal(raw, field.Addr().Interface()) != nil || field.CanInt() && field.Int() < 0 {
			return fmt.Errorf("'%s' is missing or of the wrong type", name)
		}
		if hasHalfPair(raw) {
			return fmt.Errorf("%s is not valid Unicode", name)
		}
		if err := checkField(name, field.Interface()); err != nil {
			return err
		}
	}
	return nil
}

func checkField(name string, value any) (err error) {
	switch value := value.(type) {
	case string:
		return checkText(name, value, optional)
	case []string:
		for _, text := range value {
			err = cmp.Or(err, checkText(name, text, required))
		}
	}
	return err
}

var escape = regexp.MustCompile(`\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]|(u[dD][89a-fA-F])|.)`)

// encoding/json would quietly put U+FFFD in place of a lone surrogate.
func hasHalfPair(raw []byte) bool {
	return bytes.Contains(raw, []byte(`\u`)) &&
		slices.ContainsFunc(escape.FindAllSubmatch(raw, -1), func(match [][]byte) bool { return match[1] != nil })
}
