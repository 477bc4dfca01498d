package ocf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	maxValue = 1000
	// maxWritten bounds what one node has written for a resource, in bytes. The rest of its facts is the [report].
	maxWritten = sdk.MaxFacts - 2<<10
	// maxNodeAttributes bounds those of all plain resources together.
	maxNodeAttributes = 256
	// infinity is Pacemaker's highest score.
	infinity = 1_000_000
)

// scope says what an attribute belongs to, and how long it lasts, in Pacemaker's words.
type scope string

const (
	untilReboot scope = "status"
	forever     scope = "nodes"
	clusterWide scope = "crm_config"
)

// key names an attribute. One that is clusterWide has no node.
type key struct {
	scope      scope
	node, name string
}

func (k key) String() string { return string(k.scope) + "/" + k.node + "/" + k.name }

func scoreName(instance string) string { return "master-" + instance }
func banName(instance string) string   { return "banned-" + instance }

// attributes is where the stand-ins keep them. An empty value is one that is not set.
type attributes interface {
	get(k key) (string, error)
	set(k key, value string) error
}

// plainText has nothing that a shell would expand between double quotes: agents pass the answer to a query to eval.
var plainText = regexp.MustCompile(`^[^"$\\\x60\p{Cc}\x{FFFD}]*$`)

func setAttribute(store attributes, k key, value string) error {
	if err := sdk.CheckAttributeName(k.name); err != nil {
		return err
	}
	if len(value) > maxValue || !plainText.MatchString(value) {
		return fmt.Errorf("the value of %s must be one line of at most %d bytes, without \" $ \\ or `", k.name, maxValue)
	}
	return store.set(k, value)
}

// nodeAttributes serves plain resources, which know only their own node. Probes read these.
type nodeAttributes struct {
	node   string
	places sdk.Places
}

func (a nodeAttributes) get(k key) (string, error) {
	if k.node != a.node {
		return "", nil
	}
	return a.places.Attribute(k.name)
}

func (a nodeAttributes) set(k key, value string) error {
	if k.node != a.node {
		return errors.New("only a promotable resource can set an attribute of the cluster or of another node")
	}
	if old, err := a.get(k); err != nil || old == value {
		return err
	} else if all, _ := os.ReadDir(filepath.Join(a.places.SharedRunDir, "attributes")); old == "" && len(all) >= maxNodeAttributes {
		return fmt.Errorf("the node has %d attributes already", len(all))
	}
	return a.places.SetAttribute(k.name, value)
}

// sharedAttributes serves a promotable resource. Each node keeps what it has written itself, and publishes
// that among its facts. Of the entries for one key, the latest counts.
type sharedAttributes struct {
	cluster
	stateDir string
}

// entry is one write. An empty value hides older entries.
type entry struct {
	// clock is above that of each entry which the writer knew of. The time of day only orders writes that did not see each other.
	clock int64
	// boot is that of the key's node, if the entry ends with it.
	boot, value string
}

func (e entry) String() string { return fmt.Sprint(e.clock, " ", e.boot, " ", e.value) }

func parseEntry(text string) (e entry) {
	if fields := strings.SplitN(text, " ", 3); len(fields) == 3 && plainText.MatchString(fields[2]) {
		e.clock, _ = strconv.ParseInt(fields[0], 10, 64) // zero is no entry
		e.boot, e.value = fields[1], fields[2]
	}
	return e
}

func (a sharedAttributes) file() string { return filepath.Join(a.stateDir, "attributes.json") }

// written has this node's entries, as they go into its facts.
func (a sharedAttributes) written() (map[string]string, error) {
	written := map[string]string{}
	return written, readJSON(a.file(), &written)
}

// current reports whether an entry is of a node that the service still has, and has not ended with its boot.
func (a sharedAttributes) current(name string, e entry) bool {
	where, rest, _ := strings.Cut(name, "/")
	node, _, _ := strings.Cut(rest, "/")
	known := node == "" || len(a.Topology.Members) == 0 || slices.Contains(a.nodes(), node)
	return e.clock != 0 && known && (scope(where) != untilReboot || e.boot == a.reportOf(node).Boot)
}

// latest is the entry that counts, of this node's and the others'.
func (a sharedAttributes) latest(name, own string) (latest entry) {
	texts := []string{own}
	for _, m := range a.Topology.Members {
		if m.Node != a.Node {
			texts = append(texts, m.Facts[name])
		}
	}
	for _, text := range texts {
		if e := parseEntry(text); a.current(name, e) && cmp.Or(cmp.Compare(e.clock, latest.clock), cmp.Compare(e.value, latest.value)) > 0 {
			latest = e
		}
	}
	return latest
}

func (a sharedAttributes) get(k key) (string, error) {
	written, err := a.written()
	if err != nil || k.scope == untilReboot && !a.live(k.node) {
		return "", err
	}
	return a.latest(k.String(), written[k.String()]).value, nil
}

func (a sharedAttributes) set(k key, value string) error {
	if k.node != "" && !slices.Contains(a.nodes(), k.node) {
		return fmt.Errorf("%.80q is not a node of the service", k.node)
	}
	if err := os.MkdirAll(a.stateDir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(a.stateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	written, err := a.written()
	old := a.latest(k.String(), written[k.String()])
	if err != nil || old.value == value {
		return err
	}
	e := entry{clock: max(old.clock+1, time.Now().UnixMilli()), value: value}
	if k.scope == untilReboot {
		e.boot = a.reportOf(k.node).Boot
	}
	maps.DeleteFunc(written, a.obsolete)
	written[k.String()] = e.String()
	size := 0
	for name, text := range written {
		size += len(name) + len(text)
	}
	if size > maxWritten && value != "" || size > maxWritten+1<<10 {
		return fmt.Errorf("there is no room for %s: a node may write %d KiB of attributes for a resource", k.name, maxWritten>>10)
	}
	return keepJSON(a.file(), written)
}

// obsolete reports whether an entry of this node's no longer counts, or has nothing left to hide.
func (a sharedAttributes) obsolete(name, text string) bool {
	e := parseEntry(text)
	return !a.current(name, e) || a.latest(name, text) != e || e.value == "" && a.latest(name, "").value == ""
}

// score is the agent's wish to have a node promoted. As in Pacemaker, one that lasts until the reboot hides one that lasts for ever.
func (a sharedAttributes) score(node, instance string) (score int64, set bool) {
	passing, _ := a.get(key{untilReboot, node, scoreName(instance)}) // a node whose attributes cannot be read has no score
	lasting, _ := a.get(key{forever, node, scoreName(instance)})
	number, err := strconv.ParseFloat(cmp.Or(passing, lasting), 64) // which knows INFINITY
	return int64(max(-infinity, min(number, infinity))), err == nil
}
