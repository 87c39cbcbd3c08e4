// Chat is a chat that remembers, on any OpenAI-compatible server. Each line of input is one turn.
//
//	go run ./examples/chat http://localhost:8080/v1 ./memory
//
// Set OPENAI_API_KEY if the server wants one. It can continue a life that examples/journal_chat.py began.
package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"lanewright/go/journal"
)

var (
	budget = flag.Int("budget", 2000, "tokens of memory in the prompt")
	model  = flag.String("model", "", "the server's first, if not given")
)

type reply struct {
	Data    []struct{ ID string }
	Choices []struct{ Message journal.Message }
	Usage   struct {
		Prompt  int `json:"prompt_tokens"`
		Details struct {
			Cached json.Number `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

func call(ctx context.Context, method, route string, body []byte) (r reply, err error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(flag.Arg(0), "/")+route, bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key := strings.TrimSpace(os.Getenv("OPENAI_API_KEY")); key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	// A redirect could take the key to another server.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := (&http.Client{Timeout: 10 * time.Minute, CheckRedirect: stay}).Do(request)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	if json.NewDecoder(response.Body).Decode(&r) != nil || len(r.Data)+len(r.Choices) == 0 {
		return r, fmt.Errorf("%s answered %s with nothing of use; check the URL, which ends in /v1", route, response.Status)
	}
	return r, nil
}

func ask(ctx context.Context, messages []journal.Message, temperature float64, maxTokens int) (string, reply, error) {
	if *model == "" {
		listing, err := call(ctx, "GET", "/models", nil)
		if err != nil {
			return "", listing, err
		}
		*model = listing.Data[0].ID
	}
	body, _ := json.Marshal(map[string]any{"model": *model, "messages": messages, "temperature": temperature, "max_tokens": maxTokens})
	r, err := call(ctx, "POST", "/chat/completions", body)
	if err != nil {
		return "", r, err
	}
	return r.Choices[0].Message.Content, r, nil
}

func dreamer(ctx context.Context, asked journal.Request) (string, error) {
	text, _, err := ask(ctx, asked.Messages, asked.Temperature, asked.MaxTokens)
	return text, err
}

func turn(ctx context.Context, j *journal.Journal, line string) (err error) {
	tail := journal.Tail{Turns: []journal.Turn{{Speaker: "User", Text: line}}}
	if tail.Memories, err = j.Reminisce(ctx, line, 200); err != nil {
		return err
	}
	messages, err := j.Messages(tail)
	if err != nil {
		return err
	}
	answer, r, err := ask(ctx, messages, 0.7, 120)
	if err != nil {
		return err
	}
	if err := j.Observe(r.Usage.Prompt, tail); err != nil {
		return err
	}
	own := journal.Turn{Speaker: "Ego", Text: strings.TrimSpace(answer)}
	if _, err := j.Append(append(tail.Turns, own), ""); err != nil {
		return err
	}
	fmt.Printf("%s\n[cached: %s of %d tokens]\n", answer, cmp.Or(r.Usage.Details.Cached, "unknown"), r.Usage.Prompt)
	dream, err := j.Dream(ctx, dreamer, journal.DreamOptions{Fallback: true})
	if dream != nil {
		fmt.Printf("[dreamt of %d epochs: %s]\n", dream.Dropped, dream.Identity)
	}
	return err
}

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: chat [-budget TOKENS] [-model NAME] URL FOLDER")
	}
	j, err := journal.Open(journal.Config{Owner: "Ego", BudgetTokens: *budget, Path: flag.Arg(1)})
	if err != nil {
		log.Fatal(err)
	}
	defer j.Close()
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		if line := strings.TrimSpace(input.Text()); line != "" {
			if err := turn(context.Background(), j, line); err != nil {
				log.Fatal(err)
			}
		}
	}
	if err := input.Err(); err != nil {
		log.Fatal(err)
	}
}
