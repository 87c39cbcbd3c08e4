package journal

// A Policy says when a journal dreams, and what it keeps. The first three are shares of the budget.
// Start from [DefaultPolicy]: a literal is refused, since the fields that it leaves out would be zero.
type Policy struct {
	DreamAt         float64
	Keep            float64
	Ledger          float64
	TooSimilar      float64
	Retries         int
	Temperature     float64
	TemperatureStep float64
	MinRelevance    float64
	RestEpochs      int // for which a memory stays down once it has surfaced; a follow-up question then misses it

	complete bool
}

// DefaultPolicy is the policy of a journal that is given none.
func DefaultPolicy() Policy {
	return Policy{
		DreamAt: 0.85, Keep: 0.15, Ledger: 0.2,
		TooSimilar: 0.85, Retries: 2, Temperature: 0.7, TemperatureStep: 0.2,
		MinRelevance: 0.6,
		complete:     true,
	}
}

func (p Policy) check() error {
	if !p.complete {
		return fail(ErrInput, "policy: fields that are left out would be zero; start from DefaultPolicy()")
	}
	for _, field := range []struct {
		name        string
		value, most float64
	}{
		{"DreamAt", p.DreamAt, 1},
		{"Keep", p.Keep, 1},
		{"Ledger", p.Ledger, 1},
		{"TooSimilar", p.TooSimilar, 1},
		{"Retries", float64(p.Retries), 10},
		{"Temperature", p.Temperature, 2},
		{"TemperatureStep", p.TemperatureStep, 2},
		{"MinRelevance", p.MinRelevance, 1},
		{"RestEpochs", float64(p.RestEpochs), 1_000_000},
	} {
		if !(0 <= field.value && field.value <= field.most) {
			return fail(ErrInput, "policy: %s is %v; give a number from 0 to %.0f", field.name, field.value, field.most)
		}
	}
	if p.Keep+p.Ledger >= p.DreamAt {
		return fail(ErrInput, "policy: Keep and Ledger leave a dream nothing to free; keep their sum below DreamAt")
	}
	return nil
}

// Shares are stored and compared as whole numbers, which every language writes alike.
func thousandths(value float64) int { return int(float64(value*1000) + 0.5) }

func share(budget int, part float64) int { return int(int64(budget) * int64(thousandths(part)) / 1000) }
