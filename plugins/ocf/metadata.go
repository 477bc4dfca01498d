package ocf

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const describeLimit = 20 * time.Second

// metadata is what an agent says of itself.
type metadata struct {
	Parameters []parameter     `xml:"parameters>parameter"`
	Actions    []advisedAction `xml:"actions>action"`
	// realCommand is from its text.
	realCommand string
}

type parameter struct {
	Name       string    `xml:"name,attr"`
	Required   string    `xml:"required,attr"`
	Deprecated *struct{} `xml:"deprecated"`
	Content    struct {
		Type    string `xml:"type,attr"`
		Default string `xml:"default,attr"`
		Options []struct {
			Value string `xml:"value,attr"`
		} `xml:"option"`
	} `xml:"content"`
}

type advisedAction struct {
	Name    string `xml:"name,attr"`
	Timeout string `xml:"timeout,attr"`
}

// parseMetadata skips what an agent prints before its XML, and forgives the
// bare ampersands and foreign encodings of hand-written descriptions.
func parseMetadata(output string) (m metadata, err error) {
	begin := strings.Index(output, "<resource-agent")
	if begin < 0 {
		return m, errors.New("it has no <resource-agent> element")
	}
	decoder := xml.NewDecoder(strings.NewReader(strings.ToValidUTF8(output[begin:], "?")))
	decoder.Strict = false
	err = decoder.Decode(&m)
	return m, err
}

func (m metadata) offers(action string) bool {
	return slices.ContainsFunc(m.Actions, func(a advisedAction) bool { return a.Name == action })
}

// advisedTimeout is the longest that is advised for an action, or zero.
func (m metadata) advisedTimeout(action string) (longest time.Duration) {
	for _, a := range m.Actions {
		if advised, err := keyword.ParseDuration(strings.Replace(a.Timeout, "min", "m", 1)); err == nil && a.Name == action {
			longest = max(longest, advised)
		}
	}
	return longest
}

// catalog keeps agents' metadata for as long as their files are unchanged.
type catalog struct{ known sync.Map }

type agentVersion struct {
	path           string
	size, modified int64
}

func (c *catalog) describe(ctx context.Context, r sdk.Resource, a agent) (metadata, error) {
	info, err := os.Stat(a.path)
	if err != nil {
		return metadata{}, err
	}
	version := agentVersion{a.path, info.Size(), info.ModTime().UnixNano()}
	if m, found := c.known.Load(version); found {
		return m.(metadata), nil
	}
	r.Keywords = nil // its user, directory and secrets may be on a disk that is elsewhere
	command := a.command(r, "meta-data")
	command.Env = append(command.Env, standInEnvironment(r)...) // some ask for the node's name first
	command.Timeout = describeLimit
	exit, output, err := command.Capture(ctx, "meta-data")
	if err != nil {
		return metadata{}, fmt.Errorf("%s meta-data: %w", a.name, err)
	}
	m, err := parseMetadata(output)
	if err != nil {
		return metadata{}, fmt.Errorf("%s meta-data %s, and its output cannot be read: %w", a.name, exit, err)
	}
	m.realCommand = realCommand(a)
	c.known.Store(version, m)
	return m, nil
}
