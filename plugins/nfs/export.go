package nfs

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	maxClients = 1000
	// barredInPath cannot be quoted in Ganesha's configuration.
	barredInPath = `"\`
)

// export is a resource's keywords, read.
type export struct {
	r       sdk.Resource
	path    string
	clients []client
	fsid    fsid
	// fsidGiven says that the user chose it.
	fsidGiven bool
}

// fsid is a decimal number or a UUID, in its one spelling.
type fsid string

func parseFsid(text string) (fsid, error) {
	if text == "root" {
		return "0", nil
	}
	if n, err := strconv.ParseUint(text, 10, 31); err == nil {
		return fsid(strconv.FormatUint(n, 10)), nil
	}
	id, err := uuid.Parse(strings.ReplaceAll(text, ":", ""))
	if err != nil {
		return "", fmt.Errorf("the fsid %q is neither a number below 2147483648 nor a UUID", text)
	}
	return fsid(id.String()), nil
}

// defaultFsid must never change: it is in the file handles that clients hold.
func (e export) defaultFsid() fsid {
	if e.r.Type == typeGanesha {
		sum := sha256.Sum256([]byte(e.path))
		return fsid(strconv.Itoa(1 + int(binary.BigEndian.Uint16(sum[:]))%maxExportID))
	}
	sum := sha256.Sum256([]byte(e.r.Service + "\x00" + e.path))
	return fsid(uuid.UUID(sum[:16]).String())
}

// readExport returns as much as it could read, and what was wrong with the rest.
func readExport(r sdk.Resource) (export, sdk.Validation) {
	e := export{r: r, path: filepath.Clean(r.String("path"))}
	v := sdk.Validation{OrderKey: e.path}
	if err := sharing.CheckPath(r.String("path"), barredInPath); err != nil {
		v.Errorf("path", "%v", err)
	}
	if r.Has("fsid") {
		e.takeFsid(&v, "fsid", r.String("fsid"))
	}
	words := r.List("opts")
	if len(words) == 0 || len(words) > maxClients {
		v.Errorf("opts", "must name from 1 to %d clients", maxClients)
		words = nil
	}
	for _, word := range words {
		e.takeClient(&v, word)
	}
	e.fsidGiven = e.fsid != ""
	e.fsid = cmp.Or(e.fsid, e.defaultFsid())
	return e, v
}

func (e *export) takeFsid(v *sdk.Validation, keyword, text string) {
	id, err := parseFsid(text)
	switch {
	case err != nil:
		v.Errorf(keyword, "%v", err)
	case e.fsid != "" && e.fsid != id:
		v.Errorf(keyword, "an export has one fsid, but this one is given %s and %s", e.fsid, id)
	default:
		e.fsid = id
	}
}

func (e *export) takeClient(v *sdk.Validation, word string) {
	c, err := parseClient(word)
	if err != nil {
		v.Errorf("opts", "%v", err)
		return
	}
	c.options = slices.DeleteFunc(c.options, func(option string) bool {
		text, isFsid := strings.CutPrefix(option, "fsid=")
		if isFsid {
			e.takeFsid(v, "opts", text)
		}
		return isFsid
	})
	for _, option := range c.options {
		checkOption(v, e.r.Type, c, option)
	}
	if e.r.Type == typeGanesha {
		checkGaneshaReads(v, c.target)
	}
	if slices.ContainsFunc(e.clients, func(other client) bool { return other.target == c.target }) {
		v.Errorf("opts", "%s is listed twice", c.name)
	}
	e.clients = append(e.clients, c)
}

func exportOf(r sdk.Resource) export {
	e, _ := readExport(r)
	return e
}

func soundExport(r sdk.Resource) (export, error) {
	e, v := readExport(r)
	for _, problem := range v.Problems {
		if !problem.Warning {
			return e, fmt.Errorf("%s: %s", problem.Keyword, problem.Message)
		}
	}
	return e, nil
}

var (
	commonFlags = strings.Fields("ro rw sync secure insecure root_squash no_root_squash all_squash no_all_squash no_subtree_check")
	// tuningFlags change nothing about who may do what.
	tuningFlags = strings.Fields("async subtree_check wdelay no_wdelay hide nohide crossmnt nocrossmnt " +
		"secure_locks insecure_locks auth_nlm no_auth_nlm " +
		"nordirplus acl no_acl pnfs no_pnfs security_label mountpoint mp")
	kernelSettings = strings.Fields("sec xprtsec refer replicas reexport mountpoint mp")
)

func checkOption(v *sdk.Validation, serverType string, c client, option string) {
	key, value, _ := strings.Cut(option, "=")
	switch {
	case slices.Contains(commonFlags, option) || option == "sec=sys":
	case key == "anonuid" || key == "anongid":
		if n, err := strconv.ParseInt(value, 10, 33); err != nil || n < -2 || strconv.FormatInt(n, 10) != value {
			v.Errorf("opts", "%s: %s needs a number", c.name, key)
		}
	case serverType == typeGanesha && slices.Contains(tuningFlags, option):
		v.Warnf("opts", "%s: %s has no effect in Ganesha", c.name, option)
	case option == "async":
		v.Warnf("opts", "%s: with async, acknowledged writes are lost if the node fails", c.name)
	case slices.Contains(tuningFlags, option):
	case value == "" || !slices.Contains(kernelSettings, key):
		v.Errorf("opts", "%s: %q is not an export option", c.name, option)
	case serverType == typeGanesha:
		v.Errorf("opts", "%s: %s needs the kernel's server", c.name, option)
	}
}

const (
	defaultLease = 30 * time.Second
	minLease     = 10 * time.Second
	maxLease     = 90 * time.Second
)

func (e export) leaseSeconds() int {
	return int(cmp.Or(e.r.Duration("lease_time"), defaultLease) / time.Second)
}

// graceSeconds allows for a client whose retransmissions have backed off.
func (e export) graceSeconds() int { return 2 * e.leaseSeconds() }

func (e export) protocols() []string {
	versions := e.r.List("protocols")
	if len(versions) == 0 {
		return []string{"4"}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

func (e export) offers(version string) bool { return slices.Contains(e.protocols(), version) }

// scope tells a client that the server on the next node is the same one.
func (e export) scope() string {
	return fmt.Sprintf("holdfast-%.8x", sha256.Sum256([]byte(e.r.Service)))
}

// validate checks what both servers have in common.
func (e export) validate(v *sdk.Validation) {
	sharing.CheckAgreement(v, e.r, "state_dir", "protocols", "lease_time", "listen")
	if lease := e.r.Duration("lease_time"); e.r.Has("lease_time") && (lease < minLease || lease > maxLease) {
		v.Errorf("lease_time", "must be from 10s to 90s")
	}
	if err := sharing.CheckPath(e.r.String("state_dir"), barredInPath); err != nil && e.r.Has("state_dir") {
		v.Errorf("state_dir", "%v", err)
	}
	if filepath.IsAbs(e.path) && !sharing.MountOf(e.r, e.path).Moves {
		v.Warnf("path", "is on no disk of this service: file handles survive a failover only if every node has the same file system there")
	}
	for _, fellow := range sharing.Fellows(e.r) {
		if fellow.ID > e.r.ID {
			continue
		}
		if other := exportOf(fellow); other.path == e.path {
			v.Errorf("path", "is exported by [%s] too: list all clients in one section", fellow.ID)
		} else if other.fsid == e.fsid {
			v.Errorf("fsid", "%s is also the fsid of [%s]: give this export another", e.fsid, fellow.ID)
		}
	}
}

// validateRecovery says which locks a server of the service's own will lose.
func (e export) validateRecovery(v *sdk.Validation, server sharing.Server) {
	if _, moves := server.StateDir(); !moves && e.offers("4") {
		v.Warnf("state_dir", "NFSv4 locks will be lost at a failover, unless this is a directory that follows the service: "+
			"it is on no writable disk of the service's")
	}
	if e.offers("3") {
		v.Warnf("protocols", "NFSv3 locks do not survive a failover: lock over version 4, and mount version 3 with nolock")
	}
}
