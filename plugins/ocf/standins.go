package ocf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Agents call Pacemaker's commands. Under their names, this driver stands in for them.

const (
	// systemDir is where agents look for those commands unless HA_SBIN_DIR is set.
	systemDir = "/usr/sbin"

	sharedVariable = "HOLDFAST_SHARED_RUN_DIR"
	// These two are set only for a promotable resource.
	runVariable   = "HOLDFAST_OCF_RUN_DIR"
	stateVariable = "HOLDFAST_OCF_STATE_DIR"
)

// The exit statuses of Pacemaker's commands.
const (
	exitUsage     = 64
	exitNoSuchOne = 105
)

var errNotSet = errors.New("it is not set")

// standIns has every command of Pacemaker and its shells. Those that are nil fail, so that no agent reaches the real one.
var standIns = map[string]func(call, []string) error{
	"attrd_updater": call.attrdUpdater, "crm_attribute": call.crmAttribute, "crm_master": call.crmMaster, "crm_node": call.crmNode,
	"crm_mon": call.crmMon, "crm_resource": call.crmResource, "cibadmin": call.cibadmin, "pacemakerd": call.pacemakerd,

	"cibsecret": nil, "crm": nil, "crm_diff": nil, "crm_failcount": nil, "crm_report": nil, "crm_rule": nil, "crm_shadow": nil,
	"crm_simulate": nil, "crm_standby": nil, "crm_ticket": nil, "crm_verify": nil, "crmadmin": nil, "pcs": nil, "stonith_admin": nil,
}

// init does not return if the program was started as a stand-in.
func init() {
	name := filepath.Base(os.Args[0])
	if _, known := standIns[name]; known {
		os.Exit(standIn(name, os.Args[1:], os.Getenv, os.Stdout, os.Stderr))
	}
}

func standIn(name string, args []string, getenv func(string) string, out, complaints io.Writer) (exit int) {
	c, err := openCall(getenv, out)
	if command := standIns[name]; command == nil {
		err = usageError("holdfast has no stand-in for this command of Pacemaker")
	} else if err == nil {
		err = command(c, args)
	}
	switch {
	case err == nil:
		return exitSuccess
	case errors.Is(err, errNotSet): // agents ask for such attributes in every action
		return exitNoSuchOne
	}
	_, _ = fmt.Fprintln(complaints, name+":", err)
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailed
}

// standInEnvironment leads an agent to the stand-ins.
func standInEnvironment(r sdk.Resource) []string {
	if r.Container != "" || r.Places.SharedRunDir == "" {
		return nil
	}
	bin, sbin := filepath.Join(r.Places.SharedRunDir, "ocf-bin"), filepath.Join(r.Places.SharedRunDir, "ocf-sbin")
	_ = linkStandIns(bin, sbin) // that concerns only the agents that call them, and those say so
	path := sdk.SystemPath
	for _, word := range r.Words("environment") {
		if own, found := strings.CutPrefix(word, "PATH="); found {
			path = own
		}
	}
	return []string{"PATH=" + bin + ":" + path, "HA_SBIN_DIR=" + sbin, sharedVariable + "=" + r.Places.SharedRunDir}
}

var linking sync.Mutex

// linkStandIns fills bin with the stand-ins. sbin also gets the rest of systemDir, as agents look for other programs there too.
func linkStandIns(bin, sbin string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	version, stamp := self, filepath.Join(sbin, ".version")
	if info, err := os.Stat(systemDir); err == nil {
		version = fmt.Sprint(self, "@", info.ModTime().UnixNano())
	}
	linking.Lock()
	defer linking.Unlock()
	if linked, _ := os.Readlink(stamp); linked == version {
		return nil
	}
	err = errors.Join(os.MkdirAll(bin, 0o700), os.MkdirAll(sbin, 0o700))
	for name := range standIns {
		err = errors.Join(err, renameio.Symlink(self, filepath.Join(bin, name)), renameio.Symlink(self, filepath.Join(sbin, name)))
	}
	if err != nil {
		return err
	}
	others, _ := os.ReadDir(systemDir) // there may be none
	for _, other := range others {
		err := os.Symlink(filepath.Join(systemDir, other.Name()), filepath.Join(sbin, other.Name()))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return renameio.Symlink(version, stamp)
}

var fullPath = regexp.MustCompile(`(?m)^(?:[^#\n]*?[ \t"'=(\x60])?(/(?:usr/)?sbin/(?:attrd_updater|cibadmin|crm_\w+|stonith_admin))\b`)

// realCommand finds a command of Pacemaker that an agent names by its full path, and so would reach past the stand-in.
func realCommand(a agent) string {
	text, _ := os.ReadFile(a.path) // it has just described itself
	if found := fullPath.FindSubmatch(text); found != nil {
		return string(found[1])
	}
	return ""
}
