// Package script runs LSB init scripts and systemd units.
package script

import (
	"context"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Serve is the body of holdfast-driver-script.
func Serve() { sdk.Serve(driver{}) }

const (
	typeLSB     = "lsb"
	typeSystemd = "systemd"
)

type driver struct{}

func (driver) Describe() sdk.Description {
	return sdk.Description{
		Name: "script", Version: "0.2.0", Help: "Runs LSB init scripts and systemd units.",
		Types: []sdk.Type{{
			Group: "app", Name: typeLSB, Aliases: []string{"script"}, Stage: sdk.StageApp,
			Encapsulable: true,
			Help:         "An init script that takes start, stop and status.",
			Keywords: slices.Concat([]keyword.Keyword{{
				Name: "script", Aliases: []string{"file"}, Required: true, Example: "apache2",
				Help: "The script: a name in /etc/init.d, or an absolute path.",
			}, {
				Name: "retcodes", Kind: keyword.List, Default: lsbRetcodes, Live: true, Example: "0:up 1:down 4:down",
				Help: "What each exit status of the status action means: up, down, warn or n/a. Any other is warn.",
			}}, delegate.ScriptKeywords("By default only the service's timeouts apply.")),
		}, {
			Group: "app", Name: typeSystemd, Stage: sdk.StageApp,
			Help: "A unit of the node's systemd.",
			Keywords: []keyword.Keyword{
				{Name: "unit", Required: true, Example: "nginx.service", Help: "The unit. A name without a type is a service."},
				{Name: "start_timeout", Kind: keyword.Duration, Live: true, Help: "The limit for a start, besides the unit's own."},
				{
					Name: "stop_timeout", Kind: keyword.Duration, Live: true,
					Help: "The time that a stop gets before the unit's processes are killed, besides the unit's own.",
				},
			},
		}},
	}
}

// kind is what differs between the two types.
type kind interface {
	delegate.Manager
	sdk.Watcher
	sdk.Rereader
	validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation
}

func kindOf(r sdk.Resource) kind {
	if r.Type == typeSystemd {
		return systemd{}
	}
	return initScript{delegate.Script{Dialect: lsb{}}}
}

func (driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	return kindOf(r).validate(ctx, r, onNode)
}

func (driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	return delegate.Start(ctx, kindOf(r), r, grant)
}

func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	return delegate.Stop(ctx, kindOf(r), r)
}

func (driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	return delegate.Status(ctx, kindOf(r), r)
}

func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	return kindOf(r).Watch(ctx, r, changed)
}

// Reload has nothing to do: every call reads the live keywords anew.
func (driver) Reload(context.Context, sdk.Resource, sdk.Resource, sdk.Grant) error { return nil }

func (driver) Reread(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	return kindOf(r).Reread(ctx, r, grant)
}

// Adopt finds nothing for a unit, which is the same whoever restarts it.
func (driver) Adopt(ctx context.Context, r sdk.Resource) (sdk.Adoption, error) {
	return delegate.Adopt(ctx, kindOf(r), r)
}
