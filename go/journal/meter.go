package journal

const maxScale = 4000 // real tokens to 1,000 estimated ones

// A meter counts tokens: by the caller's tokenizer, or by an estimate that the engine's usage corrects.
// Weights are quarters of a token, and add up, so each block is weighed once.
type meter struct {
	countTokens func(string) int
	scale       int // thousandths of a real token to each estimated one
	head        string
	dreams      int
	total       int
	weights     []int // of the state's blocks, as of the last call to prefix
}

func (m *meter) weigh(text string) int {
	if m.countTokens != nil {
		return 4 * min(max(m.countTokens(text), 0), maxCount) // Append reports such a count; Usage cannot
	}
	return weigh(text)
}

func (m *meter) tokens(weight int) int { return int((int64(weight)*int64(m.scale) + 3999) / 4000) }

func (m *meter) count(text string) int { return m.tokens(m.weigh(text)) }

// atLeast leaves out a scale above 1, which may be a request's fixed overhead, such as tool schemas.
func (m *meter) atLeast(text string) (int, error) {
	if m.countTokens != nil {
		tokens := m.countTokens(text)
		return tokens, checkCount("what CountTokens returned", tokens, 0)
	}
	weight := weigh(text)
	return min(m.tokens(weight), (weight+3)/4), nil
}

func (m *meter) prefix(s *state) int {
	if s.head != m.head || len(s.dreams) != m.dreams {
		m.total, m.head, m.dreams, m.weights = m.weigh(s.head), s.head, len(s.dreams), nil
	}
	for _, each := range s.blocks[len(m.weights):] {
		weight := m.weigh(each.text)
		m.weights, m.total = append(m.weights, weight), m.total+weight
	}
	return m.total
}

// Each prompt holds the one before, so the last ratio is the best. The limits keep one wild report harmless.
func (m *meter) correct(weight, tokens int) {
	if m.countTokens == nil {
		padding := int64(max(400-weight, 0)) // a very short prompt is mostly its chat template, so it counts for less
		m.scale = int(min(max((4000*int64(tokens)+1000*padding)/(int64(weight)+padding), 250), maxScale))
	}
}
