package journal

// A Turn is what one speaker said.
type Turn struct {
	Speaker string
	Text    string
}

// An Epoch is the turns of one Append.
type Epoch struct {
	Number int // from 1
	Turns  []Turn
	When   string
}

// A Pin is an open promise or a piece of deferred work.
type Pin struct {
	ID   string
	Text string
}

// An Entry is one memory in an archive. Only ID and Text are required.
type Entry struct {
	ID      string
	Text    string
	Speaker string
	Episode string
	When    string
	Owner   string // whose memory it is
	Key     string // more words to find it by: a dream puts its ledger lines here
}

// A Hit is an entry that a search found.
type Hit struct {
	Entry
	Score     float64 // orders the hits of one search
	Relevance float64 // from 0 to 1, and comparable between searches
}

// A Tail is the end of one prompt, which is never stored. Its turns are written as the next epoch's will be.
type Tail struct {
	Turns    []Turn
	When     string
	Memories []Hit // for an entry e that no search found, give Hit{Entry: e}
	Guidance string
}

// A Message is a chat message of the OpenAI protocol.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A Request is what a dream asks of the model: one prompt, in both forms.
type Request struct {
	Text        string
	Messages    []Message
	Temperature float64
	MaxTokens   int
}

// Usage says how full a journal is.
type Usage struct {
	Tokens       int // of the prefix
	BudgetTokens int
	DreamTokens  int // what a dream's request and longest reply add to the prefix
	DreamDue     bool
}

// OverBudget reports whether the prefix is larger than its budget.
func (u Usage) OverBudget() bool { return u.Tokens > u.BudgetTokens }

// An Attempt is one request of a dream.
type Attempt struct {
	Temperature float64
	Passage     string // or, if it had none that would do, the start of the reply
	Similarity  float64
	Outcome     string // "accepted", "too similar", "no passage" or "no ledger"
}

// A Dream is one consolidation, as the history keeps it.
type Dream struct {
	Number       int // from 1
	AfterEpoch   int
	FirstDropped int // the number of the first epoch that went to the archive
	Dropped      int // how many did
	Identity     string
	Similarity   float64  // to the passage before it
	Lines        []string // added to the ledger
	Spilled      int      // ledger lines that went to the archive
	Extractive   []string // the parts that are quotations and not the model's: "identity", "ledger"
	Attempts     []Attempt
	TokensBefore int
	TokensAfter  int
}
