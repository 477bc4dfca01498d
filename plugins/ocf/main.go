// Package ocf runs OCF resource agents.
package ocf

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/holdfast-ha/holdfast/plugins/internal/lvm"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Serve is the body of holdfast-driver-ocf.
func Serve() { sdk.Serve(&driver{instances: map[sdk.Places]*instance{}}) }

type driver struct {
	catalog catalog

	mu        sync.Mutex
	instances map[sdk.Places]*instance
}

var _ sdk.Promoter = (*driver)(nil)

func (*driver) Describe() sdk.Description {
	keywords := slices.Concat([]keyword.Keyword{{
		Name: "agent", Required: true, Example: "heartbeat:pgsql",
		Help: "The agent: NAME or PROVIDER:NAME under " + agentDir +
			", or an absolute path. The provider is heartbeat by default, and `ocf:` may come first.",
	}, {
		Name: "params", Kind: keyword.Words, Example: `pgdata=/srv/db monitor_sql="select 1"`,
		Help: "The agent's parameters, as NAME=value words. For a password, set OCF_RESKEY_NAME in `secrets_environment`.",
	}, {
		Name: "instance", Example: "db",
		Help: "The name that the agent knows the resource by, and often names its files after. " +
			"By default it is made of the service's and the section's.",
	}, {
		Name: "check_level", Default: "0", Candidates: []string{"0", "10", "20"}, Live: true,
		Help: "How deeply the agent checks a running resource.",
	}, {
		Name: "promotable", Kind: keyword.Bool,
		Help: "Run the agent on each of the service's nodes, and promote it on the owner. Its promotion scores say which node that may be.",
	}, {
		Name: "promote_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for the promote action.",
	}, {
		Name: "demote_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for the demote action.",
	}, {
		Name: "notify_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for a notification.",
	}, {
		Name: "unpromoted", Kind: keyword.Bool, Default: "false",
		Help: "Accept an agent that offers promotion, because it also works as a plain resource that is only started and stopped.",
	}}, delegate.ScriptKeywords("By default, what the agent's metadata advises."))
	position := func(group string, stage sdk.Stage, what string) sdk.Type {
		return sdk.Type{
			Group: group, Name: "ocf", Stage: stage, Keywords: keywords, Help: "An OCF resource agent, started with the " + what + ".",
		}
	}
	return sdk.Description{
		Name: "ocf", Version: "0.2.0", Help: "Runs OCF resource agents, such as those of the resource-agents package.",
		Types: []sdk.Type{
			position("ip", sdk.StageAddress, "addresses"), position("disk", sdk.StageDisk, "disks"),
			position("fs", sdk.StageFS, "file systems"), position("app", sdk.StageApp, "apps"),
		},
	}
}

// manager takes an empty process group and a quiet monitor as proof that an app
// has stopped. A disk that is half released can look the same.
func (d *driver) manager(r sdk.Resource) delegate.Manager {
	return delegate.Script{Dialect: d, StrictStop: r.Group() != "app"}
}

func (d *driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	if err := makeStateDir(); err != nil {
		return err
	}
	if r.Bool("promotable") {
		return d.change(ctx, r, func(p replica) error { return p.start(ctx, grant) })
	}
	a, _ := agentOf(r)
	if group := readParameters(&sdk.Validation{}, r)[groupParameters[a.name]]; group != "" {
		if err := lvm.Reveal(ctx, group); err != nil {
			return err
		}
	}
	if a.name == "LVM-activate" {
		return delegate.Start(ctx, groupActivator{d.manager(r)}, r, grant)
	}
	return delegate.Start(ctx, d.manager(r), r, grant)
}

func (d *driver) Stop(ctx context.Context, r sdk.Resource) error {
	if r.Bool("promotable") {
		return d.change(ctx, r, func(p replica) error { return p.shutDown(ctx) })
	}
	return delegate.Stop(ctx, d.manager(r), r)
}

func (d *driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	if r.Bool("promotable") {
		p, err := d.replica(ctx, r)
		if err != nil {
			return sdk.Status{}, err
		}
		return p.monitor(ctx)
	}
	_ = makeStateDir() // few agents need it for a check, and those say so
	return delegate.Status(ctx, d.manager(r), r)
}

func (*driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	return delegate.Watch(ctx, r, changed)
}

// Reload has nothing to do: every call reads the live keywords anew.
func (*driver) Reload(context.Context, sdk.Resource, sdk.Resource, sdk.Grant) error { return nil }

func (d *driver) Reread(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	a, _ := agentOf(r) // validated
	switch described, err := d.catalog.describe(ctx, r, a); {
	case err != nil:
		return err
	case !described.offers(string(delegate.ActionReload)):
		return sdk.ErrUnsupported
	}
	if r.Bool("promotable") {
		return d.change(ctx, r, func(p replica) error {
			answer, err := p.act(ctx, delegate.ActionReload)
			return cmp.Or(err, answer)
		})
	}
	exit, output, err := delegate.RunReload(ctx, d.Command(ctx, r, delegate.ActionReload))
	if err != nil {
		return err
	}
	return d.Failure(r, delegate.ActionReload, exit, output)
}

func (d *driver) Adopt(ctx context.Context, r sdk.Resource) (adoption sdk.Adoption, err error) {
	if !r.Bool("promotable") {
		return delegate.Adopt(ctx, d.manager(r), r)
	}
	err = d.change(ctx, r, func(p replica) (err error) {
		if adoption, err = delegate.Adopt(ctx, p.script(), p.resource()); adoption == sdk.Unconfined {
			p.note(ctx, func(s *state) { s.record.Daemon = false })
		}
		return err
	})
	return adoption, err
}
