// Package sync copies a service's files from its owner to its other nodes.
package sync

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

const (
	targetNodes = "nodes"
	targetDRP   = "drpnodes"
	targetLocal = "local"
)

// version can be set by the linker.
var version = "0.2.0"

// Serve is the body of holdfast-driver-sync.
func Serve() {
	if len(os.Args) > 1 && os.Args[1] == bridgeArgument {
		bridge()
		return
	}
	sdk.Serve(&driver{})
}

type driver struct{ ledger ledger }

var (
	_ sdk.Runner      = (*driver)(nil)
	_ sdk.Receiver    = (*driver)(nil)
	_ sdk.Informer    = (*driver)(nil)
	_ sdk.Replicator  = (*driver)(nil)
	_ sdk.Provisioner = (*driver)(nil)
)

func (*driver) Describe() sdk.Description {
	keywords := []keyword.Keyword{
		{
			Name: "src", Kind: keyword.Words, Required: true, Example: "/srv/web/",
			Help: "The files or directories to copy. With a trailing slash, a directory's contents go into `dst`; without, the directory itself.",
		},
		{Name: "dst", Required: true, Example: "/srv/web/", Help: "Where they go. Each receiver uses its own value."},
		{
			Name: "target", Kind: keyword.List, Default: targetNodes + " " + targetDRP, Candidates: []string{targetNodes, targetDRP, targetLocal},
			Help: "Who gets a copy: the other `nodes`, the `drpnodes`, or the owner itself (`local`).",
		},
		{Name: "schedule", Default: "04:00-06:00", Example: "@10m", Help: "When to sync. By default `sync_schedule`."},
		{
			Name: "max_delay", Aliases: []string{"sync_max_delay"}, Kind: keyword.Duration, Default: "27h",
			Help: "The age at which a copy makes the state warn. 0 is no limit.",
		},
		{
			Name: "options", Kind: keyword.Words, Example: "--exclude=*.tmp --compress",
			Help: "Options for rsync, added to " + strings.Join(defaultOptions, " ") + ".",
		},
		{
			Name: "consistent", Kind: keyword.Bool, Default: "true",
			Help: "Keep a copy that the service could start on only if it is of one instant, and pause the programs if that takes it.",
		},
		{Name: "reset_options", Kind: keyword.Bool, Default: "false", Help: "Use `options` alone."},
		{Name: "bwlimit", Example: "2000", Help: "The most KiB a second to each target, or a size such as 20m. 0 is no limit."},
		{Name: "dstfs", Example: "/srv", Help: "A mount point that must be mounted on a receiver for it to take a copy."},
		{
			Name: "timeout", Kind: keyword.Duration, Example: "30m",
			Help: "The limit for the copy to each target. `sync_timeout` limits the whole run.",
		},
	}
	for i := range keywords {
		keywords[i].Live = true
	}
	return sdk.Description{
		Name: "sync", Version: version, Help: "Copies files from a service's owner to its other nodes, over the agents' own channel.",
		Types: []sdk.Type{{
			Group: "sync", Name: "rsync", Default: true, Stage: sdk.StageJob, Copies: true, Keywords: keywords, Help: "A mirror kept by rsync.",
		}},
	}
}

var rateForm = regexp.MustCompile(`(?i)^\d{1,9}(\.\d{1,3})?([kmg](i?b)?)?$`)

func (*driver) Validate(_ context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	v := sdk.Validation{Contained: true, DataPaths: r.Words("src"), OnlyReads: true, Overwrites: landingsOf(r.String("dst"), topsOf(r))}
	for _, source := range r.Words("src") {
		if !filepath.IsAbs(source) {
			v.Errorf("src", "%q is not an absolute path; put a backslash before a space in a name", source)
		}
	}
	if len(r.Words("src")) == 0 {
		v.Errorf("src", "names nothing")
	}
	switch dst := r.String("dst"); {
	case !filepath.IsAbs(dst) || strings.ContainsAny(dst, "\r\n"):
		v.Errorf("dst", "%q is not an absolute path on one line", dst)
	case filepath.Clean(dst) == "/" && slices.ContainsFunc(r.Words("src"), isContents):
		v.Errorf("dst", "is /, so a sync would delete all that is not in src")
	case slices.Contains(r.List("target"), targetLocal):
		for _, source := range r.Words("src") {
			if within(dst, source) || isContents(source) && within(source, dst) {
				v.Errorf("dst", "overlaps %s, which a local copy would overwrite", source)
			}
		}
	}
	if r.Has("dstfs") && !filepath.IsAbs(r.String("dstfs")) {
		v.Errorf("dstfs", "%q is not an absolute path", r.String("dstfs"))
	}
	if r.Has("bwlimit") && !rateForm.MatchString(r.String("bwlimit")) {
		v.Errorf("bwlimit", "%q is not a number of KiB a second, or a size such as 20m", r.String("bwlimit"))
	}
	if !r.Has("target") {
		v.Warnf("target", "is empty, so nothing is copied")
	}
	if hasOption(r, inPlaceOptions...) {
		v.Warnf("options", "%s have no effect: a receiver's files change only once the whole copy has arrived",
			strings.Join(inPlaceOptions, ", "))
	}
	if err := checkOptions(r.Words("options")); err != nil {
		v.Errorf("options", "%v", err)
	}
	if onNode {
		if _, err := exec.LookPath("rsync"); err != nil {
			v.Errorf("", "rsync is not installed on this node")
		}
		v.Cuts = []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
		v.Contained = groupOf(r).Confines()
		if h, err := readHistory(r); err == nil {
			v.Destroys = h.receivedCopy(r)
		}
	}
	return v
}

// Start has nothing to do: a sync is run.
func (*driver) Start(context.Context, sdk.Resource, sdk.Grant) error { return nil }

// Reload has nothing to do: each run reads the keywords anew.
func (*driver) Reload(context.Context, sdk.Resource, sdk.Resource, sdk.Grant) error { return nil }

func (*driver) Stop(ctx context.Context, r sdk.Resource) error { return terminate(ctx, groupOf(r)) }

func groupOf(r sdk.Resource) procgroup.Group { return procgroup.Open(r.Places.ProcessGroup) }
