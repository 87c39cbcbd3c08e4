package journal_test

import (
	"context"
	"fmt"
	"log"

	"lanewright/go/journal"
)

func Example() {
	j, err := journal.Open(journal.Config{Owner: "Ego", BudgetTokens: 8000})
	if err != nil {
		log.Fatal(err)
	}
	defer j.Close()
	turns := []journal.Turn{{Speaker: "World", Text: "The tide is out."}, {Speaker: "Ego", Text: "Then we walk."}}
	if _, err := j.Append(turns, ""); err != nil {
		log.Fatal(err)
	}
	prefix, _ := j.Render(journal.Tail{})
	fmt.Print(prefix)
	// Output:
	// You are Ego.
	//
	// ## Epoch 1
	// World: The tide is out.
	// Ego: Then we walk.
}

func ExampleArchive() {
	var archive journal.Archive
	if err := archive.Add(journal.Entry{ID: "e12", Text: "I sold the boat.", Speaker: "Ego", When: "8 May 2023"}); err != nil {
		log.Fatal(err)
	}
	hits, err := archive.Search(context.Background(), "who sells boats?", 5)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(hits[0].ID, hits[0].Text)
	// Output: e12 I sold the boat.
}
