package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Drivers is what `driver list` prints.
type Drivers struct {
	Drivers []InstalledDriver `json:"drivers"`
}

// InstalledDriver is one binary. Node is empty where there is no agent.
type InstalledDriver struct {
	Node     string `json:"node,omitempty"`
	Name     string `json:"name"`
	Version  string `json:"version,omitempty"`
	Protocol int    `json:"protocol,omitempty"`
	// Error is why the driver cannot be used.
	Error string `json:"error,omitempty"`
}

func installedOn(node string, v cluster.DriverVersion) InstalledDriver {
	return InstalledDriver{Node: node, Name: v.Name, Version: v.Version, Protocol: v.Protocol, Error: v.Error}
}

// LocalDrivers lists binaries that no node has reported.
func LocalDrivers(versions []cluster.DriverVersion) Drivers {
	list := Drivers{Drivers: []InstalledDriver{}}
	for _, version := range versions {
		list.Drivers = append(list.Drivers, installedOn("", version))
	}
	return list
}

// ListDrivers lists what each node last reported, by driver.
func (c Cluster) ListDrivers() Drivers {
	list := Drivers{Drivers: []InstalledDriver{}}
	for _, node := range c.Nodes {
		for _, version := range c.details[node.Name].report.Drivers {
			list.Drivers = append(list.Drivers, installedOn(node.Name, version))
		}
	}
	slices.SortStableFunc(list.Drivers, func(a, b InstalledDriver) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// Driver is what `driver show` prints.
type Driver struct {
	Name     string       `json:"name"`
	Version  string       `json:"version"`
	Protocol int          `json:"protocol"`
	Help     string       `json:"help"`
	Calls    []string     `json:"optional_calls"`
	Types    []DriverType `json:"types"`
}

// DriverType is one value of `type`.
type DriverType struct {
	Group    string    `json:"group"`
	Name     string    `json:"name"`
	Aliases  []string  `json:"aliases,omitempty"`
	Default  bool      `json:"default,omitempty"`
	Stage    sdk.Stage `json:"stage"`
	Help     string    `json:"help"`
	Keywords []Keyword `json:"keywords"`
}

// Keyword is a [keyword.Keyword] with names for JSON.
type Keyword struct {
	Name       string       `json:"name"`
	Aliases    []string     `json:"aliases,omitempty"`
	Kind       keyword.Kind `json:"kind"`
	Default    string       `json:"default,omitempty"`
	Required   bool         `json:"required,omitempty"`
	Candidates []string     `json:"candidates,omitempty"`
	Live       bool         `json:"live,omitempty"`
	Help       string       `json:"help"`
	Example    string       `json:"example,omitempty"`
}

// DescribeDriver finds a driver among the usable ones, or says why it is not there.
func DescribeDriver(name string, usable []sdk.Manifest, installed []cluster.DriverVersion) (Driver, error) {
	for _, manifest := range usable {
		if strings.EqualFold(manifest.Name, name) {
			return describeManifest(manifest), nil
		}
	}
	for _, version := range installed {
		if strings.EqualFold(version.Name, name) {
			return Driver{}, fmt.Errorf("the driver %s cannot be used: %s", version.Name, version.Error)
		}
	}
	return Driver{}, fmt.Errorf("there is no driver %s here; `holdfast driver list` shows them", name)
}

func describeManifest(m sdk.Manifest) Driver {
	driver := Driver{Name: m.Name, Version: m.Version, Protocol: m.Protocol, Help: m.Help, Calls: []string{}}
	for _, call := range m.Calls {
		driver.Calls = append(driver.Calls, string(call))
	}
	for _, t := range m.Types {
		described := DriverType{
			Group: t.Group, Name: t.Name, Aliases: t.Aliases, Default: t.Default, Stage: t.Stage, Help: t.Help, Keywords: []Keyword{},
		}
		for _, k := range t.Keywords {
			k.Kind = cmp.Or(k.Kind, keyword.String)
			described.Keywords = append(described.Keywords, Keyword(k))
		}
		driver.Types = append(driver.Types, described)
	}
	return driver
}
