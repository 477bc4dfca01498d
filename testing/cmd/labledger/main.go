// Command labledger is the lab's workload for syncs. `labledger DIR HISTORY` keeps adding to the
// ledger in DIR, and tells the file HISTORY what it found there and what it has written.
package main

import (
	"encoding/json"
	"log"
	"math/rand/v2"
	"os"
	"time"

	"github.com/holdfast-ha/holdfast/testing/ledger"
)

// longestRest is such that some syncs find the files at rest, and others have to pause the program.
const longestRest = 300 * time.Millisecond

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: labledger DIR HISTORY")
	}
	log.Fatal(write(os.Args[1], os.Args[2]))
}

func write(dir, historyPath string) error {
	file, err := os.OpenFile(historyPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	history, run := json.NewEncoder(file), ledger.Run{ID: time.Now().UnixMicro()}
	if run.Node, err = os.Hostname(); err != nil {
		return err
	}
	if run.Found, err = ledger.Summarize(dir); err != nil {
		run.Damage = err.Error()
	}
	err = history.Encode(ledger.Event{Start: &run})
	for next := (ledger.Record{Number: run.Found.Last().Number + 1, Run: run.ID}); err == nil; next.Number++ {
		if err = ledger.Append(dir, next); err == nil {
			err = history.Encode(ledger.Event{Wrote: &next})
		}
		time.Sleep(rand.N(longestRest))
	}
	return err
}
