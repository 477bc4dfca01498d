package cluster

import "time"

// NodeIntent is what operators have asked of a node.
type NodeIntent struct {
	// Frozen nodes keep what they run, but take nothing new and recover nothing.
	Frozen bool `json:"frozen,omitempty"`
	// Drained nodes give up what they run.
	Drained bool              `json:"drained,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

// NodeReport is what a node says of itself, apart from its heartbeat.
type NodeReport struct {
	Version string          `json:"version"`
	Drivers []DriverVersion `json:"drivers"`
	// Load is reported only while some service is placed by it.
	Load Load `json:"load,omitzero"`
	// FenceChecks are this node's latest tests of other nodes' fence devices.
	FenceChecks []FenceCheck `json:"fence_checks,omitempty"`
	// FenceReadings are the changes of trust in fence devices that this node has brought about.
	FenceReadings []FenceReading `json:"fence_readings,omitempty"`
	// Consents answer the unprovisions under way.
	Consents []Consent `json:"consents,omitempty"`
	// LastReset says why the node was reset before this boot, if holdfast did it.
	LastReset string `json:"last_reset,omitempty"`
	// Probes are sorted by name.
	Probes []ProbeResult `json:"probes,omitempty"`
}

// DriverVersion is one driver binary on a node.
type DriverVersion struct {
	Name     string `json:"name"`
	Version  string `json:"version,omitempty"`
	Protocol int    `json:"protocol,omitempty"`
	// Error is why the driver cannot be used.
	Error string `json:"error,omitempty"`
}

// Load is how busy a node is.
type Load struct {
	Average15 float64 `json:"average_15m"`
	// MemoryFree and SwapFree are percentages. SwapFree is 0 without swap.
	MemoryFree int `json:"memory_free"`
	SwapFree   int `json:"swap_free"`
}

// FenceCheck is the result of testing one fence device.
type FenceCheck struct {
	Target string `json:"target"`
	Device string `json:"device"`
	Error  string `json:"error,omitempty"`
}

// Power is what a fence device says of a node. It is empty if the device cannot tell.
type Power string

// The states of power.
const (
	PowerOn  Power = "on"
	PowerOff Power = "off"
)

// FenceReading is what a fence device said of a node that was running. A device whose
// latest reading is [PowerOff] proves nothing.
type FenceReading struct {
	Target string `json:"target"`
	Device string `json:"device"`
	Power  Power  `json:"power"`
	// Serial orders one device's readings, whichever nodes took them.
	Serial uint64 `json:"serial"`
}

// Event is one line of the cluster's history.
type Event struct {
	// Time is the node's wall clock. It is shown, never compared.
	Time     time.Time `json:"time"`
	Node     string    `json:"node"`
	Service  string    `json:"service,omitempty"`
	Resource string    `json:"resource,omitempty"`
	Kind     EventKind `json:"kind"`
	Message  string    `json:"message"`
	// Took is how long the action lasted.
	Took Duration `json:"took,omitzero"`
	// By is the user who asked for it.
	By string `json:"by,omitempty"`
}

// EventKind sorts events for people and for hooks.
type EventKind string

// The kinds of event.
const (
	EventMember  EventKind = "member"
	EventLease   EventKind = "lease"
	EventFence   EventKind = "fence"
	EventCommand EventKind = "command"
	EventPlace   EventKind = "place"
	EventStart   EventKind = "start"
	EventStop    EventKind = "stop"
	EventKill    EventKind = "kill"
	EventFailure EventKind = "failure"
	EventWarning EventKind = "warning"
	EventProbe   EventKind = "probe"
)

// Events are those that a node wrote in one transaction.
type Events struct {
	Events []Event `json:"events"`
}
