package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// roleCell stands in the grid for the status of an instance with replicas, while that says no more.
func roleCell(in report.Instance) (_ cell, shown bool) {
	if len(in.Replicas) == 0 || in.Obstacle != "" {
		return cell{}, false
	}
	if in.Phase != cluster.Idle {
		c := cell{"primary", green}
		c.flag(slices.ContainsFunc(in.Replicas, func(r report.Replica) bool { return r.Alone }), "alone", yellow)
		return c, in.Status == spec.Up
	}
	// The worst of them speaks for all.
	r := in.Replicas[max(0, slices.IndexFunc(in.Replicas, func(r report.Replica) bool { return !r.Healthy }))]
	switch {
	case r.Healthy && r.Replication == sdk.Scored:
		return cell{"replica", green}, true
	case r.Healthy:
		return cell{"replica, lag " + describeLag(r), green}, true
	case r.Following != "":
		return cell{"catching up, lag " + describeLag(r), yellow}, true
	case r.State == sdk.CopyBlank:
		return cell{"no data", yellow}, true
	}
	return cell{"replica, not in sync", yellow}, r.Role == sdk.RoleReplica
}

func describeLag(r report.Replica) string {
	if r.LagBytes == 0 {
		return "0"
	}
	size, unit := r.LagBytes, 0
	for ; size >= 10<<10; unit++ {
		size >>= 10
	}
	lag := fmt.Sprint(size, " ", []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}[unit])
	if behind := time.Duration(r.Lag).Round(time.Second); behind > 0 {
		lag += " (" + behind.String() + ")"
	}
	return lag
}

func renderReplicaNotes(t *text, service report.Service) {
	name, pending := service.Path, false
	for _, in := range service.Instances {
		for _, r := range in.Replicas {
			switch {
			case r.Alone:
				t.paint(yellow, "%s: no replica of %s is in sync, so no other node could take over from %s", name, r.Resource, in.Node)
			case !r.Healthy && !in.Holds && r.Detail != "" && service.Wait == nil && !service.Stopped:
				t.paint(yellow, "%s on %s: %s: %s", name, in.Node, r.Resource, r.Detail)
			}
			for _, path := range r.SetAside {
				t.paint(yellow, "%s on %s: data of %s that had diverged is set aside in %s; take what you need, then remove it",
					name, in.Node, r.Resource, path)
			}
			pending = pending || r.RestartPending
		}
	}
	if pending {
		t.paint(yellow, "%s: a setting waits for a restart; `holdfast restart %[1]s` restarts the replicas in turn, then the primary", name)
	}
}

// replicaDetail is for a resource's line in the tree, where its own detail is empty.
func replicaDetail(in report.Instance, id string) string {
	i := slices.IndexFunc(in.Replicas, func(r report.Replica) bool { return r.Resource == id })
	if i < 0 {
		return ""
	}
	switch r := in.Replicas[i]; {
	case r.Role == sdk.RolePrimary:
		return "primary, " + string(r.Replication)
	case r.Replication == sdk.Scored && r.Healthy:
		return fmt.Sprint("replica, score ", r.Score)
	case r.Confirms && r.Following != "":
		return "replica of " + r.Following + ", confirms commits, lag " + describeLag(r)
	case r.Following != "":
		return "replica of " + r.Following + ", lag " + describeLag(r)
	default:
		return cmp.Or(r.Detail, string(r.Role))
	}
}
