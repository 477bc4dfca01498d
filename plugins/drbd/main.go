// Package drbd runs a DRBD resource as a promotable disk: Secondary on each node, and Primary on the service's owner.
//
// The rule that it keeps: a primary acknowledges no write without its peer until the cluster has recorded that it is alone.
// The kernel freezes I/O when the link is lost and asks a handler, which is this program.
package drbd

import (
	"context"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// Serve is the body of holdfast-driver-drbd.
func Serve() {
	d := &driver{runDir: "/run/holdfast-drbd", module: "/sys/module/drbd", output: tool.Output, startSentinel: startSentinel}
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == sentinelArgument:
		for {
			time.Sleep(time.Hour)
		}
	case len(args) == 2:
		os.Exit(d.handle(context.Background(), args[0], args[1]))
	}
	sdk.Serve(d)
}

type driver struct {
	// runDir is fixed, as the kernel tells its handler only a resource's name.
	runDir string
	// module is DRBD's directory in sysfs.
	module        string
	output        func(ctx context.Context, argv ...string) (string, error)
	startSentinel func(sdk.Resource) (sentinel, error)
	// records is held while one is rewritten.
	records sync.Mutex
}

var _ sdk.Promoter = (*driver)(nil)

// resource is one DRBD resource during one call.
type resource struct {
	*driver
	r    sdk.Resource
	name string
}

func (d *driver) open(r sdk.Resource) resource { return resource{d, r, r.String("res")} }

func (*driver) Describe() sdk.Description {
	return sdk.Description{
		Name: "drbd", Version: "0.1.0", Help: "Disks that DRBD mirrors between two nodes.",
		Types: []sdk.Type{{
			Group: "disk", Name: "drbd", Stage: sdk.StageDisk,
			Help: "A DRBD resource, which is Primary on the service's owner and Secondary on the other node.",
			Keywords: []keyword.Keyword{
				{Name: "res", Required: true, Example: "r0", Help: "The resource's name in each node's /etc/drbd.d."},
			},
		}},
	}
}

var nameForm = lazyregexp.New(`^[A-Za-z0-9_][A-Za-z0-9_.+-]{0,63}$`)

func (d *driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	res := d.open(r)
	v := sdk.Validation{
		Replication: sdk.Synchronous, Claims: []sdk.Claim{sdk.Claim("drbd:" + res.name)},
		OrderKey: "04", // after the disk driver's standby disks, which it lies on, and before its others
	}
	if !nameForm.MatchString(res.name) || res.name == "all" || minorForm.MatchString(res.name) {
		v.Errorf("res", "%q is not the name of one DRBD resource", res.name)
		return v
	}
	for _, s := range r.Siblings {
		if s.Group() == "disk" && s.Type == r.Type && s.ID < r.ID && s.String("res") == res.name {
			v.Errorf("res", "is also that of [%s]", s.ID)
		}
	}
	if !onNode {
		return v
	}
	v.Cuts = []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
	if _, err := exec.LookPath("drbdadm"); err != nil {
		v.Errorf("", "drbdadm is missing; install drbd-utils")
		return v
	}
	res.validateConfig(ctx, &v)
	return v
}

// Inform has nothing to do: each call goes by the topology that it comes with.
func (*driver) Inform(context.Context, sdk.Resource) error { return nil }
