package ocf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

// reportFact is the fact that holds a node's [report]. Its other facts are attributes.
const reportFact = "instance"

// report is what the driver tells the drivers on the other nodes of its instance.
type report struct {
	// Boot changes when the node reboots.
	Boot string `json:"boot"`
	// Role is what the latest monitor found. It is empty before the first.
	Role    sdk.Role `json:"role,omitempty"`
	Foreign bool     `json:"foreign,omitempty"`
	// Promotion is the node's latest that succeeded.
	Promotion promotion `json:"promotion,omitzero"`
	// Follows is the id of the promotion that the instance has been told of, until it is told of the demotion.
	Follows string `json:"follows,omitempty"`
	// Holds is that id too, until the instance stops.
	Holds string `json:"holds,omitempty"`
	// Notice asks the others to notify their instances, and Heard is the id of the last that this node has dealt with.
	Notice notice `json:"notice,omitzero"`
	Heard  string `json:"heard,omitempty"`
}

// promotion has an id, since an owner that recovers its primary promotes it again under the same fencing token.
type promotion struct {
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	Token   uint64 `json:"fencing_token"`
	Adopted bool   `json:"adopted,omitempty"`
	Ended   bool   `json:"ended,omitempty"`
	// Crashed is set if it has ended without a demotion.
	Crashed bool `json:"crashed,omitempty"`
}

func (p promotion) version() sdk.Version { return sdk.Version{Cluster: p.Cluster, Token: p.Token} }

// cluster is what a node knows of a resource. The driver keeps it in a file for the stand-ins.
type cluster struct {
	Node     string       `json:"node"`
	Own      report       `json:"own"`
	Topology sdk.Topology `json:"topology"`
}

func clusterFile(runDir string) string { return filepath.Join(runDir, "cluster.json") }

func (c cluster) reportOf(node string) (r report) {
	if node == c.Node {
		return c.Own
	}
	_ = json.Unmarshal([]byte(c.Topology.Member(node).Facts[reportFact]), &r) // it may not have reported yet
	return r
}

func (c cluster) nodes() []string {
	var nodes []string
	for _, m := range c.Topology.Members {
		nodes = append(nodes, m.Node)
	}
	if !slices.Contains(nodes, c.Node) {
		nodes = append(nodes, c.Node)
	}
	return nodes
}

func (c cluster) live(node string) bool { return node == c.Node || c.Topology.Member(node).Live }

// where lists the live nodes whose reports pass a test.
func (c cluster) where(test func(report) bool) []string {
	return slices.DeleteFunc(c.nodes(), func(node string) bool { return !c.live(node) || !test(c.reportOf(node)) })
}

func (c cluster) liveNodes() []string { return c.where(func(report) bool { return true }) }

func (c cluster) running() []string { return c.where(report.runs) }

func (r report) runs() bool { return r.Role == sdk.RoleReplica || r.Role == sdk.RolePrimary }

// primary is the node that is promoted, once all that its agent wrote in the promotion has arrived.
func (c cluster) primary() string {
	t := c.Topology
	if p := c.reportOf(t.Primary).Promotion; t.Promoted && c.live(t.Primary) && p.ID != "" && p.Token == t.Token && !p.Ended {
		return t.Primary
	}
	return ""
}

// lastPrimary is the node that was promoted last, whatever has become of it.
func (c cluster) lastPrimary() (last string) {
	var token uint64
	for _, node := range c.nodes() {
		if p := c.reportOf(node).Promotion; p.Cluster == c.Topology.Cluster && p.Token > token {
			last, token = node, p.Token
		}
	}
	return last
}

// readJSON leaves the value as it is if there is no file.
func readJSON[T any](path string, value *T) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(content, value)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

func writeJSON[T any](path string, value T, write func(path string, content []byte) error) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return write(path, content)
}

// keepJSON writes a file that outlasts a power loss.
func keepJSON[T any](path string, value T) error {
	return writeJSON(path, value, func(path string, content []byte) error {
		return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(filepath.Dir(path)))
	})
}
