package spec

import "time"

// MaxProbes keeps a node's report, which has a result for each, small.
const MaxProbes = 64

// ProbeType says what a probe checks.
type ProbeType string

// The types of probe.
const (
	ProbeExec ProbeType = "exec"
	ProbeLink ProbeType = "link"
	ProbePing ProbeType = "ping"
	ProbeTCP  ProbeType = "tcp"
	ProbeHTTP ProbeType = "http"
	ProbeDNS  ProbeType = "dns"
	ProbeDisk ProbeType = "disk"
	// ProbeAttribute reads what a driver has published of the node.
	ProbeAttribute ProbeType = "attribute"
)

// Probe is a [probe#NAME] section, evaluated for one node.
type Probe struct {
	Name              string
	Type              ProbeType
	Interval, Timeout time.Duration
	Fall, Rise        int
	// Invalid says what the section lacks for a node that joined after it was applied. Every run then fails.
	Invalid string

	Command []string
	// User and Group are empty for the agent's.
	User, Group string
	// Targets are the interfaces, hosts, addresses, URLs, DNS names or attributes to try. One that answers is enough.
	Targets   []string
	VerifyTLS bool
	// Server is the name server to ask, as HOST:PORT, or empty for the node's resolver.
	Server string

	Path string
	// MinFree is in bytes. At most one of it and MinFreePercent is set.
	MinFree        int64
	MinFreePercent float64
	Writable       bool
}
