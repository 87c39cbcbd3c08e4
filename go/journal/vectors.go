package journal

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
)

const embedBatch = 64 // entries; each is two texts

// An EmbedFunc gives one vector for each text.
type EmbedFunc func(ctx context.Context, texts []string) ([][]float32, error)

// vectors are made at the first search, and not stored.
type vectors struct {
	embed, embedQuery EmbedFunc
	rows              [][]float32
	sum, mean         []float64
	spans             []float64 // each row's distance from the mean
}

func dot[A, B float32 | float64](one []A, other []B) float64 {
	total := 0.0
	for i := range one {
		total += float64(one[i]) * float64(other[i])
	}
	return total
}

func unit[T float32 | float64](vector []T) []float64 {
	length, scaled := cmp.Or(math.Sqrt(dot(vector, vector)), 1), make([]float64, len(vector))
	for i, value := range vector {
		scaled[i] = float64(value) / length
	}
	return scaled
}

// closeness is each entry's cosine about the archive's mean, as a standard score, so that no model needs a threshold.
func (v *vectors) closeness(ctx context.Context, entries []Entry, x *index, text string) ([]float64, error) {
	if err := v.catchUp(ctx, entries, x); err != nil {
		return nil, err
	}
	blended, err := v.blend(ctx, v.embedQuery, [][2]string{{text, x.withoutNames(text)}})
	if err != nil {
		return nil, err
	}
	asked := blended[0]
	for i := range asked {
		asked[i] -= v.mean[i]
	}
	offset, found, total, squares := dot(v.mean, asked), make([]float64, len(v.rows)), 0.0, 0.0
	for i, row := range v.rows {
		if v.spans[i] > 1e-3 {
			found[i] = (dot(row, asked) - offset) / v.spans[i]
		}
		total += found[i]
	}
	for i := range found {
		found[i] -= total / float64(len(found))
		squares += found[i] * found[i]
	}
	deviation := math.Sqrt(squares / float64(len(found)))
	if deviation <= 1e-6 {
		return make([]float64, len(found)), nil
	}
	for i := range found {
		found[i] /= deviation
	}
	return found, nil
}

func said(entry Entry) string { return joinGiven(": ", entry.Speaker, entry.Text) }

func joinGiven(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

func (v *vectors) catchUp(ctx context.Context, entries []Entry, x *index) error {
	for len(v.rows) < len(entries) {
		var readings [][2]string // alone, and with what leads up to it
		for place := len(v.rows); place < min(len(v.rows)+embedBatch, len(entries)); place++ {
			entry, lead := entries[place], ""
			if before := x.entries[place].previous; before >= 0 {
				lead = said(entries[before])
			}
			readings = append(readings, [2]string{said(entry), joinGiven("\n", entry.Key, lead, said(entry))})
		}
		blended, err := v.blend(ctx, v.embed, readings)
		if err != nil {
			return err
		}
		if v.sum == nil {
			v.sum, v.mean = make([]float64, len(blended[0])), make([]float64, len(blended[0]))
		}
		for _, vector := range blended {
			row := make([]float32, len(vector))
			for i, value := range vector {
				row[i] = float32(value)
				v.sum[i] += float64(row[i])
			}
			v.rows = append(v.rows, row)
		}
	}
	if len(v.spans) != len(v.rows) {
		v.centre()
	}
	return nil
}

func (v *vectors) centre() {
	for i, total := range v.sum {
		v.mean[i] = total / float64(len(v.rows))
	}
	v.spans = v.spans[:0]
	for _, row := range v.rows {
		squares := 0.0
		for i, value := range row {
			squares += (float64(value) - v.mean[i]) * (float64(value) - v.mean[i])
		}
		v.spans = append(v.spans, math.Sqrt(squares))
	}
}

// blend gives one vector for each pair of texts.
func (v *vectors) blend(ctx context.Context, embed EmbedFunc, pairs [][2]string) ([][]float64, error) {
	var texts []string
	for _, pair := range pairs {
		for _, text := range pair {
			if !slices.Contains(texts, text) {
				texts = append(texts, text)
			}
		}
	}
	answer, err := embed(ctx, slices.Clone(texts))
	if err != nil {
		return nil, err
	}
	unsound := func(vector []float32) bool {
		size := cmp.Or(len(v.sum), len(answer[0]))
		return size == 0 || len(vector) != size || !(dot(vector, vector) <= math.MaxFloat64)
	}
	if len(answer) != len(texts) || slices.ContainsFunc(answer, unsound) {
		return nil, fail(ErrInput, "the embedding function must give one vector of finite numbers a text, all of one length")
	}
	blended := make([][]float64, len(pairs))
	for n, pair := range pairs {
		sum := unit(answer[slices.Index(texts, pair[0])])
		for i, value := range unit(answer[slices.Index(texts, pair[1])]) {
			sum[i] += value
		}
		blended[n] = unit(sum)
	}
	return blended, nil
}
