package sdk

import "github.com/holdfast-ha/holdfast/sdk/keyword"

// Description is how a driver presents itself. Validation, help and the
// reference pages come from it.
type Description struct {
	// Name is the NAME in holdfast-driver-NAME.
	Name string
	// Version is the driver's own release.
	Version string
	Help    string
	Types   []Type
}

// Type is one value of `type` in a section such as [fs#1].
type Type struct {
	// Group is the part of the section's name before the '#'.
	Group   string
	Name    string
	Aliases []string
	// Default marks the type of a section of this group that names none.
	Default  bool
	Stage    Stage
	Help     string
	Keywords []keyword.Keyword
	// Encapsulates marks a container that tells package program of its entrance.
	Encapsulates bool
	// Encapsulable marks a type that does all its work by commands of package
	// program, which then run in [Resource.Container].
	Encapsulable bool
	// Copies marks a type of which each node keeps a copy of the data. Its driver is a [Replicator].
	Copies bool
}

// Stage is a type's position in the order in which a service starts.
type Stage string

// The stages, in resource-set order.
const (
	StageAddress  Stage = "address"
	StageDiskSync Stage = "disk-sync"
	StageDisk     Stage = "disk"
	StageFS       Stage = "fs"
	// StageExport is a share that should be offered before its address is up.
	StageExport Stage = "export"
	// StageShare is a share whose server binds to the service's addresses.
	StageShare     Stage = "share"
	StageContainer Stage = "container"
	StageApp       Stage = "app"
	// StageJob is for resources that are run, by command or on a schedule.
	StageJob Stage = "job"
)
