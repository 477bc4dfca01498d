package report

import (
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
)

// DescribeConsul is the keeper's report as a document.
func DescribeConsul(r managed.Report) Consul {
	nodes := each(r.Nodes, func(n managed.NodeReport) ConsulNode {
		return ConsulNode{Name: n.Name, Role: string(n.Role), Alive: n.Alive}
	})
	return Consul{
		Nodes: nodes, Tolerates: r.Tolerates, Pending: r.Pending, Trouble: r.Trouble, Remedy: r.Remedy, Log: r.Log, LastLines: r.LastLines,
	}
}

// ListSnapshots describes what a store holds.
func ListSnapshots(store string, snapshots []snapshot.Snapshot) Snapshots {
	return Snapshots{Store: store, Snapshots: each(snapshots, func(s snapshot.Snapshot) Snapshot {
		return Snapshot{ID: s.ID, Service: s.Service, Time: s.Time, Node: s.Node, Resources: s.Resources}
	})}
}
