package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

func historyFlags(what string, own ...cli.Flag) []cli.Flag {
	return commonFlags(append(own,
		&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "go on printing until Ctrl-C"},
		&cli.UintFlag{Name: "lines", Aliases: []string{"n"}, Value: 100, Usage: "begin with the last `N` " + what})...)
}

func (c *call) lines() uint32 { return uint32(min(c.Uint("lines"), math.MaxInt32)) }

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name: "events", Usage: "show the cluster's history",
		Flags: historyFlags("events", &cli.StringFlag{Name: "service", Usage: "only the events of this `SERVICE`"},
			&cli.StringFlag{Name: "since", Usage: "all events since `WHEN`: a duration such as 2h, or a time such as 03:00 or '2026-03-02 03:00'"}),
		Action: offline(exactly(0), showEvents),
	}
}

// parseSince reads a time as local, unless it has a zone. A time of day is the last one that has passed.
func parseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := keyword.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.DateOnly + " 15:04:05Z07:00", time.DateTime, time.DateOnly + " 15:04", time.DateOnly} {
		if since, err := time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), now.Location()); err == nil {
			return since, nil
		}
	}
	for _, layout := range []string{time.DateTime, time.DateOnly + " 15:04"} {
		if since, err := time.ParseInLocation(layout, now.Format(time.DateOnly)+" "+text, now.Location()); err == nil {
			if since.After(now) {
				since = since.AddDate(0, 0, -1)
			}
			return since, nil
		}
	}
	return time.Time{}, usageError(fmt.Sprintf("--since takes a duration such as 2h, or a time such as 03:00 or '2026-03-02 03:00', not %q",
		text))
}

func showEvents(c *call) (err error) {
	request := &agentv1.EventsRequest{Service: c.String("service"), Last: c.lines(), Follow: c.Bool("follow")}
	var since time.Time
	if c.IsSet("since") {
		if since, err = parseSince(c.String("since"), time.Now()); err != nil {
			return err
		}
		if !c.IsSet("lines") {
			request.Last = math.MaxInt32
		}
	}
	if err := c.connect(); err != nil {
		return err
	}
	var past eventsSeen
	last := int(request.GetLast())
	if c.target != nil && request.GetFollow() { // all that are kept, to tell later which of the next node's are new
		request.Last = math.MaxInt32
	}
	for {
		stream, err := c.agent.Events(c.ctx, request)
		if err != nil {
			return err
		}
		err = receive(stream, func(answer *agentv1.EventsResponse) error {
			for _, document := range past.unseen(answer.GetDocuments(), last) {
				event, err := decode[report.Event](document)
				if err == nil && !event.Time.Before(since) {
					err = showItem(c, event, renderEvent)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if !errors.Is(err, client.ErrNodeLost) || !request.GetFollow() {
			return c.untilInterrupted(err)
		}
	}
}

// eventsSeen lets another node carry a stream of events on, with none lost and none repeated.
type eventsSeen map[[sha256.Size]byte]bool

// unseen gives only the last of the first batch.
func (s *eventsSeen) unseen(documents [][]byte, last int) (fresh [][]byte) {
	first := *s == nil
	if first {
		*s = eventsSeen{}
	}
	for _, document := range documents {
		if !(*s)[sha256.Sum256(document)] {
			fresh = append(fresh, document)
		}
	}
	for _, document := range fresh {
		(*s)[sha256.Sum256(document)] = true
	}
	if first {
		return fresh[max(0, len(fresh)-last):]
	}
	return fresh
}

func renderEvent(t *text, event report.Event) {
	message := event.Message
	if subject := strings.TrimSpace(event.Service + " " + event.Resource); subject != "" {
		message = subject + ": " + message
	}
	if event.Took > 0 {
		message += fmt.Sprintf(" (took %s)", max(time.Duration(event.Took).Round(time.Millisecond), time.Millisecond))
	}
	if event.By != "" {
		message += " (by " + event.By + ")"
	}
	t.paint(map[cluster.EventKind]colour{
		cluster.EventFailure: red, cluster.EventFence: yellow, cluster.EventLease: yellow,
		cluster.EventWarning: yellow, cluster.EventKill: yellow,
	}[event.Kind],
		"%s %s %-7s %s", event.Time.Local().Format(time.DateTime+".000"), event.Node, event.Kind, message)
}

func logsCommand() *cli.Command {
	return &cli.Command{
		Name: "logs", Usage: "show a service's events, and its programs' output on every live node", ArgsUsage: "SERVICE",
		Flags: historyFlags("events, and lines of each resource"), Action: online(exactly(1), showLogs),
	}
}

func showLogs(c *call) error {
	request := &agentv1.LogsRequest{Service: c.Args().First(), Last: c.lines(), Follow: c.Bool("follow")}
	err := readLogs(c, request)
	for request.Last = 0; request.GetFollow() && errors.Is(err, client.ErrNodeLost); {
		err = readLogs(c, request)
	}
	return err
}

func readLogs(c *call, request *agentv1.LogsRequest) error {
	stream, err := c.agent.Logs(c.ctx, request)
	if err != nil {
		return err
	}
	var incomplete error
	err = receive(stream, func(answer *agentv1.LogsResponse) error {
		line, err := decode[report.LogLine](answer.GetDocument())
		if err != nil {
			return err
		}
		if line.Error != "" {
			incomplete = errShown
		}
		return showItem(c, line, renderLogLine)
	})
	return c.untilInterrupted(cmp.Or(err, incomplete))
}

func renderLogLine(t *text, line report.LogLine) {
	switch {
	case line.Error != "":
		complain(line.Node + ": " + line.Error)
	case line.Event != nil:
		renderEvent(t, *line.Event)
	default:
		t.line("%s %s | %s", line.Node, line.Resource, line.Text)
	}
}
