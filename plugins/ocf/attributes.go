package ocf

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	// updater is Pacemaker's command for node attributes. Under that name, this driver stands in for it.
	updater        = "attrd_updater"
	sharedVariable = "HOLDFAST_SHARED_RUN_DIR"
)

// updaterEnvironment puts the stand-in first on an agent's PATH. It is empty if that cannot be done,
// which concerns only the few agents that call it, and those say so.
func updaterEnvironment(r sdk.Resource) []string {
	self, err := os.Executable()
	if err != nil || r.Container != "" || r.Places.SharedRunDir == "" {
		return nil
	}
	dir := filepath.Join(r.Places.SharedRunDir, "ocf-bin")
	link := filepath.Join(dir, updater)
	if target, _ := os.Readlink(link); target != self && errors.Join(os.MkdirAll(dir, 0o700), renameio.Symlink(self, link)) != nil {
		return nil
	}
	path := sdk.SystemPath
	for _, word := range r.Words("environment") {
		if own, found := strings.CutPrefix(word, "PATH="); found {
			path = own
		}
	}
	return []string{"PATH=" + dir + ":" + path, sharedVariable + "=" + r.Places.SharedRunDir}
}

// init does not return if the program was started as the updater.
func init() {
	if filepath.Base(os.Args[0]) != updater {
		return
	}
	if err := updateAttribute(sdk.Places{SharedRunDir: os.Getenv(sharedVariable)}, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, updater+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// updateAttribute takes the options with which agents set, delete and query an attribute of their own node.
func updateAttribute(places sdk.Places, args []string) error {
	var name, value, ignored string
	var remove, query, unheeded bool
	options := flag.NewFlagSet(updater, flag.ContinueOnError)
	options.Usage = func() {}
	for text, spellings := range map[*string]string{
		&name: "n name", &value: "U v B update update-both",
		&ignored: "d delay l lifetime", // a probe's fall and rise do the damping
	} {
		for spelling := range strings.FieldsSeq(spellings) {
			options.StringVar(text, spelling, "", "")
		}
	}
	for set, spellings := range map[*bool]string{&remove: "D delete", &query: "Q query", &unheeded: "q quiet p private"} {
		for spelling := range strings.FieldsSeq(spellings) {
			options.BoolVar(set, spelling, false, "")
		}
	}
	switch err := options.Parse(args); {
	case err != nil:
		return err
	case remove:
		return places.SetAttribute(name, "")
	case value != "" && !query:
		return places.SetAttribute(name, value)
	}
	value, err := places.Attribute(name)
	if err == nil && value == "" {
		return fmt.Errorf("the attribute %s is not set", name)
	} else if err == nil {
		fmt.Printf("name=%q host=%q value=%q\n", name, os.Getenv("HOLDFAST_NODE"), value)
	}
	return err
}
