// Package managed configures and supervises a Consul that belongs to holdfast.
//
// No authority is shared: each node's own key signs its Consul certificate, and
// each Consul trusts the keys that the Consul membership lists. So a node that is struck
// from the Consul membership has nothing left that opens a connection.
package managed

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/holdfast-ha/holdfast/sdk/durable"
)

// The files of the directory, which is in the state directory.
const (
	dirName        = "consul"
	membershipFile = "charter.json"
	// foundingFile lets Consul elect itself. It goes once that has happened.
	foundingFile = "founding"
	dataDir      = "data"
	raftDir      = dataDir + "/raft"
	// formerRaftDir is what the node last had as a server, before it became a client.
	formerRaftDir = dataDir + "/raft.former"
	// trialDir is the data of the client that a repair runs.
	trialDir = "trial"
	logFiles = "consul*.log"
	// From 1.15.3 Consul notes here when it last ran, and will not start a week later, or if power loss has emptied it.
	lastSeenFile = dataDir + "/server_metadata.json"
	configFile   = "config.json"
	trustFile    = "trust.pem"
	identityFile = "identity.pem"
	tokenFile    = "token"
	processFile  = "process.json"
	errorsFile   = "stderr.log"
	socketFile   = "api.sock"
)

// Membership says who is in the managed Consul, and holds its secrets. Consul has the
// original and every node a copy; of two versions, the higher serial wins.
type Membership struct {
	Serial uint64  `json:"serial"`
	Nodes  []Party `json:"nodes"`
	Gossip string  `json:"gossip_key"`
	Token  string  `json:"token"`
	// Exposed is set while a node that was struck off knows the secrets.
	Exposed bool `json:"exposed,omitempty"`
	// RetiredToken has been replaced, and is yet to be deleted.
	RetiredToken string `json:"retired_token,omitempty"`
	// Alone is the last time that a node made itself the only server.
	Alone Alone `json:"alone,omitzero"`
}

// Party is a node that has been given the secrets.
type Party struct {
	Name    string         `json:"node"`
	Key     string         `json:"key"`
	Address netip.AddrPort `json:"address"`
	Server  bool           `json:"server,omitempty"`
	// ShutOut is set for a former server that another has gone on without. No Consul trusts it until it has given up its Raft state.
	ShutOut bool `json:"shut_out,omitempty"`
}

// id is Consul's id of the node, so that another machine under its name is another node.
func (p Party) id() string { return uuid.NewSHA1(uuid.Nil, []byte(p.Key)).String() }

func (c Membership) party(key string) (Party, bool) {
	if i := slices.IndexFunc(c.Nodes, func(p Party) bool { return p.Key == key }); i >= 0 {
		return c.Nodes[i], true
	}
	return Party{}, false
}

func (c Membership) servers() []Party {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(p Party) bool { return !p.Server })
}

// next returns a copy to amend.
func (c Membership) next() Membership {
	c.Serial, c.Nodes = c.Serial+1, slices.Clone(c.Nodes)
	return c
}

func (c *Membership) strike(off func(Party) bool) {
	before := len(c.Nodes)
	c.Nodes = slices.DeleteFunc(c.Nodes, off)
	c.Exposed = c.Exposed || len(c.Nodes) < before
}

func (c *Membership) newSecrets() {
	var key [32]byte
	_, _ = rand.Read(key[:]) // it never fails
	c.Gossip, c.Token = base64.StdEncoding.EncodeToString(key[:]), uuid.NewString()
}

// localToken lets the agent reload its Consul while no server answers.
func (c Membership) localToken() string { return uuid.NewSHA1(uuid.Nil, []byte(c.Token)).String() }

// Found prepares a state directory for the first node of a new cluster.
func Found(stateDir string, founder Party) error {
	founder.Server = true
	membership := Membership{Serial: 1, Nodes: []Party{founder}}
	membership.newSecrets()
	if err := membership.save(stateDir); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(stateDir, dirName, foundingFile), nil)
}

// Join prepares a state directory for a node that a member has given the Consul membership.
func Join(stateDir string, membership Membership) error {
	dir := filepath.Join(stateDir, dirName)
	if _, err := os.Stat(filepath.Join(dir, foundingFile)); err == nil {
		if _, err := os.Stat(filepath.Join(dir, dataDir)); err == nil {
			return fmt.Errorf("this node has begun to found a cluster of its own; stop its agent and its Consul, and remove %s", dir)
		}
		if err := os.Remove(filepath.Join(dir, foundingFile)); err != nil {
			return err
		}
	}
	return membership.save(stateDir)
}

func (c Membership) save(stateDir string) error {
	dir := filepath.Join(stateDir, dirName)
	text, err := json.MarshalIndent(c, "", "  ")
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, membershipFile), text)
}

func loadMembership(dir string) (membership Membership, err error) {
	path := filepath.Join(dir, membershipFile)
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &membership)
	}
	if err != nil {
		return membership, fmt.Errorf("%s cannot be read: %w; `holdfast cluster join` fetches it again", path, err)
	}
	return membership, nil
}
