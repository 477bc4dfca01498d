// Package nfs exports directories through the kernel's NFS server or NFS-Ganesha.
package nfs

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Serve is the body of holdfast-driver-nfs.
func Serve() { sdk.Serve(driver{}) }

const (
	typeKernel  = "nfs"
	typeGanesha = "ganesha"
)

type driver struct{}

// handler is an export with the behaviour of its server.
type handler interface {
	validate(v *sdk.Validation, onNode bool)
	// start also brings a running export's clients up to date.
	start(ctx context.Context, adopt bool) error
	stop(ctx context.Context) error
	status(ctx context.Context) (sdk.Status, error)
	watch(ctx context.Context, changed func()) error
}

func handlerOf(e export) handler {
	if e.r.Type == typeGanesha {
		return ganeshaExportOf(e)
	}
	return kernelExportOf(e)
}

func (driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	e, v := readExport(r)
	e.validate(&v)
	v.DataPaths = []string{e.path}
	v.OnlyReads = !slices.ContainsFunc(e.clients, func(c client) bool { return c.last("ro", "rw") == "rw" })
	handlerOf(e).validate(&v, onNode)
	if onNode && r.Type == typeGanesha {
		needGanesha.Validate(ctx, &v)
		needBus.Validate(ctx, &v)
	}
	return v
}

func (driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	e, err := soundExport(r)
	if err != nil {
		return err
	}
	return handlerOf(e).start(ctx, grant.Adopt)
}

func (d driver) Reload(ctx context.Context, previous, r sdk.Resource, grant sdk.Grant) error {
	if exportOf(previous).fsid != exportOf(r).fsid {
		return errors.New("the fsid has changed")
	}
	return d.Start(ctx, r, grant)
}

// Reread exports the directory again, to the addresses that its clients' names have now.
func (d driver) Reread(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	return d.Start(ctx, r, grant)
}

func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	return handlerOf(exportOf(r)).stop(ctx)
}

func (driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	return handlerOf(exportOf(r)).status(ctx)
}

func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	return handlerOf(exportOf(r)).watch(ctx, changed)
}

func (driver) Info(_ context.Context, r sdk.Resource) (map[string]string, error) {
	return map[string]string{"fsid": string(exportOf(r).fsid)}, nil
}

func (driver) Describe() sdk.Description {
	return sdk.Description{
		Name: "nfs", Version: "0.2.0", Help: "NFS exports.",
		Types: []sdk.Type{
			{
				Group: "share", Name: typeKernel, Default: true, Stage: sdk.StageExport,
				Help: "An export of the kernel's NFS server.",
				Keywords: append(commonKeywords(),
					keyword.Keyword{
						Name: "fsid", Example: "101",
						Help: "The number or UUID in the export's file handles; 0 makes it the NFSv4 root. " +
							"By default, a UUID made from the service's name and the path.",
					},
					keyword.Keyword{
						Name: "state_dir", Example: "/srv/data/.holdfast/nfs",
						Help: "A directory on the service's disk. With it the service runs the kernel's server itself, and NFSv4 locks survive a failover. " +
							"Without it the node's running server is used.",
					}),
			},
			{
				Group: "share", Name: typeGanesha, Aliases: []string{"nfs-ganesha"}, Stage: sdk.StageExport,
				Help: "An export of an NFS-Ganesha server that is the service's own.",
				Keywords: append(commonKeywords(),
					keyword.Keyword{
						Name: "fsid", Example: "101",
						Help: "The number in the export's file handles, from 1 to 65535. By default, one made from the path.",
					},
					keyword.Keyword{
						Name: "state_dir", Example: "/srv/data/.holdfast/nfs",
						Help: "Where the server records which clients may reclaim locks. By default, under .holdfast on the service's first writable disk.",
					},
					keyword.Keyword{
						Name: "listen", Example: "10.0.0.100",
						Help: "The one address to serve, or * for all of the node's. By default, the service's first.",
					}),
			},
		},
	}
}

func commonKeywords() []keyword.Keyword {
	return []keyword.Keyword{
		{Name: "path", Required: true, Example: "/srv/data", Help: "The directory to export, and the path that clients mount."},
		{
			Name: "opts", Aliases: []string{"clients"}, Kind: keyword.List, Required: true, Live: true,
			Example: "10.0.0.0/24(rw) {client#office}",
			Help:    "CLIENT(OPTIONS) words, as in /etc/exports. A client is a host, an address, a network, a wildcard or a @netgroup.",
		},
		{
			Name: "protocols", Kind: keyword.List, Candidates: []string{"3", "4"}, Example: "3 4",
			Help: "The NFS versions that the service's own server offers. By default, 4. Version 3 needs the node's rpcbind.",
		},
		{
			Name: "lease_time", Kind: keyword.Duration, Example: "10s",
			Help: "The NFSv4 lease of the service's own server, from 10s to 90s; by default 30s. " +
				"After a failover, clients have twice as long to reclaim their locks.",
		},
	}
}
