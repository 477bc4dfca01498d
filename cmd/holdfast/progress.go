package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
)

func waitFlags(own ...cli.Flag) []cli.Flag {
	return commonFlags(append(own, &cli.BoolFlag{Name: "no-wait", Usage: "return once the command is stored"}, timeoutFlag(0))...)
}

func timeoutFlag(limit time.Duration) cli.Flag {
	return &cli.DurationFlag{Name: "timeout", Value: limit, Usage: "stop waiting after `DURATION`, such as 90s; 0 is never",
		Action: func(_ *cli.Context, limit time.Duration) error {
			if limit < 0 {
				return usageError("--timeout cannot be negative")
			}
			return nil
		}}
}

// untilTimeout ends at Ctrl-C and at --timeout. It has no deadline, which gRPC would
// pass on for the agent to reach first.
func (c *call) untilTimeout() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(c.ctx)
	if limit := c.Duration("timeout"); limit > 0 {
		time.AfterFunc(limit, cancel)
	}
	return ctx, cancel
}

// tracker shows results as they change, and keeps the last of each.
type tracker struct {
	*call
	// undo names the command that takes this one back, if one does.
	undo    string
	results []report.Result
	places  map[string]int
}

type resultsMessage[M any] interface {
	*M
	GetDocuments() [][]byte
}

// track follows one call of the agent until it ends, or the user's timeout does.
func track[M any, P resultsMessage[M]](ctx context.Context, t *tracker, stream grpc.ServerStreamingClient[M], err error) error {
	begun := false
	if err == nil {
		err = receive(stream, func(message *M) error {
			begun = true
			return t.take(P(message).GetDocuments())
		})
	}
	if errors.Is(err, client.ErrNodeLost) && begun {
		err = t.resume(ctx)
	}
	if err == nil || ctx.Err() == nil {
		return err
	}
	message := t.stoppedWaiting()
	if len(t.results) == 0 {
		return errors.New(message + "; the command may still take effect")
	}
	if message += "; the command carries on"; t.undo != "" {
		message += ", unless you run `holdfast " + t.undo + "`"
	}
	return errors.New(message + "; `holdfast operations` will show its outcome")
}

func (t *tracker) stoppedWaiting() string {
	if t.ctx.Err() != nil {
		return "stopped waiting"
	}
	return fmt.Sprintf("stopped waiting after %s", t.Duration("timeout"))
}

func (t *tracker) take(documents [][]byte) error {
	for _, document := range documents {
		result, err := decode[report.Result](document)
		if err == nil {
			err = t.note(result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tracker) note(result report.Result) error {
	if t.places == nil {
		t.places = map[string]int{}
	}
	if i, seen := t.places[result.Name]; seen {
		t.results[i] = result
	} else {
		t.places[result.Name], t.results = len(t.results), append(t.results, result)
	}
	switch {
	case t.json || result.Message == "":
		return nil
	case result.State == report.Failed:
		complain(result.Name + ": " + withRemedy(result.Message, result.Remedy))
		return nil
	}
	return show(t.call, result, renderResult)
}

var stateColours = map[report.State]colour{report.Done: green, report.Waiting: faint, report.Failed: red, report.Superseded: yellow}

func renderResult(t *text, result report.Result) {
	t.paint(stateColours[result.State], "%s: %s", result.Name, withRemedy(result.Message, result.Remedy))
}

func (t *tracker) verdict(err error) error {
	if err == nil && slices.ContainsFunc(t.results, func(r report.Result) bool { return r.State == report.Failed }) {
		return errShown
	}
	return err
}

// conclude prints the JSON, which comes once, at the end.
func (t *tracker) conclude(err error) error {
	if len(t.results) > 0 {
		if failure := show(t.call, report.Results{Results: t.results}, func(*text, report.Results) {}); failure != nil {
			return failure
		}
	}
	return t.verdict(err)
}

// done prints the result of a command that takes no time.
func (c *call) done(name, message string) error {
	result := report.Result{Name: name, State: report.Done, Message: message}
	return show(c, report.Results{Results: []report.Result{result}}, func(t *text, _ report.Results) { renderResult(t, result) })
}
