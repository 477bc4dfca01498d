package fence

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// metadata is what an agent says of itself. It is empty for one that says nothing.
type metadata struct {
	Parameters []parameter `xml:"parameters>parameter"`
	Actions    []offer     `xml:"actions>action"`
}

type parameter struct {
	Name    string `xml:"name,attr"`
	Content struct {
		Default string `xml:"default,attr"`
	} `xml:"content"`
}

type offer struct {
	Name action `xml:"name,attr"`
	// OnTarget marks an action that each node must take for itself.
	OnTarget bool `xml:"on_target,attr"`
	// Automatic marks the "on" of a fabric agent.
	Automatic bool `xml:"automatic,attr"`
}

// edition tells a program from its next release.
type edition struct {
	path     string
	size     int64
	modified time.Time
}

// described holds metadata by edition, as an agent takes a good part of a second to start.
var described sync.Map

func describe(ctx context.Context, device spec.FenceDevice) (m metadata, err error) {
	path, err := findProgram(device.Agent)
	if err != nil {
		return m, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return m, err
	}
	key := edition{path, info.Size(), info.ModTime()}
	if known, found := described.Load(key); found {
		return known.(metadata), nil
	}
	ended, err := execute(ctx, []string{path}, nil, fmt.Sprintf("action=%s\n", actionMetadata), device.Timeout)
	if err == nil && xml.Unmarshal([]byte(ended.stdout), &m) == nil {
		described.Store(key, m)
	}
	return m, err
}

func (m metadata) offers(what action) bool {
	return slices.ContainsFunc(m.Actions, func(o offer) bool { return o.Name == what })
}

func (m metadata) parameter(name string) (parameter, bool) {
	if i := slices.IndexFunc(m.Parameters, func(p parameter) bool { return p.Name == name }); i >= 0 {
		return m.Parameters[i], true
	}
	return parameter{}, false
}

// vet refuses an agent whose "off" does not mean what the device is taken to prove,
// under whatever name it is installed.
func (m metadata) vet(device spec.FenceDevice) error {
	for _, o := range m.Actions {
		switch {
		case o.Name != actionOn:
		case o.OnTarget:
			return errors.New(device.Agent + " is of no use, since " + spec.NeedsUnfencing)
		case o.Automatic && !device.Fabric:
			return errors.New(device.Agent + " cuts a node off and leaves it running; set fabric = true in its section")
		}
	}
	return nil
}
