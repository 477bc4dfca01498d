package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const everyService = servicePrefix + "*"

type holdfastCluster struct {
	t     lab.T
	lab   *lab.Lab
	lease time.Duration
}

func startHoldfast(length time.Duration) func(lab.T, layout) (*lab.Lab, manager) {
	return func(t lab.T, in layout) (*lab.Lab, manager) {
		nodes := lab.NodeConfig{AgentFlags: []string{"--lease", length.String()}}
		if in.managed {
			nodes.Consul = lab.ManagedConsul
		}
		l, w, apply := in.newLab(t, nodes), in.workload, []string{"apply"}
		for number := range w.services {
			text := "[DEFAULT]\nnodes = *\norchestrate = ha\nrecovery = restart\n" + lab.LeaseSuffices()
			if w.hasAddress() {
				text += "[ip#1]\nname = " + serviceIP + "\n"
			}
			text += "[app#1]\ntype = simple\nstart = " + w.command(l, number)
			apply = append(apply, l.WriteFile(serviceName(number)+".conf", text))
		}
		cluster := holdfastCluster{t: t, lab: l, lease: length}
		if in == pairLayout {
			apply = append(apply, l.WriteFile("cluster.conf", switchConfig(t, l)))
		} else if in.managed {
			l.Holdfast("cluster", "consul", "--wait")
		}
		if l.Holdfast(apply...); in.managed {
			return l, managedCluster{cluster}
		}
		return l, cluster
	}
}

func (h holdfastCluster) settle() *lab.Node {
	switchOn(h.lab)
	h.awaitReplicas()
	h.awaitServices()
	return h.lab.ConsulLeader()
}

func (h holdfastCluster) awaitServices() {
	h.lab.WaitMembers(h.lab.Nodes()...)
	h.lab.Nodes()[0].WaitStatus("every service to be up", func(s lab.Status) bool {
		return len(s.Services) > 0 && !slices.ContainsFunc(s.Services, func(s lab.ServiceStatus) bool { return s.Status != "up" })
	})
	// Killed programs would use up their restarts. It also waits for every node's report.
	h.lab.Holdfast("clear", everyService)
}

// awaitReplicas waits until every Consul server has a new write. One that has
// just booted forwards requests long before it can stand in for another.
func (h holdfastCluster) awaitReplicas() {
	mark := &api.KVPair{Key: "bench/mark", Value: []byte(time.Now().String())}
	h.lab.WaitOK("a write to Consul", func() error {
		_, err := h.lab.ConsulLeader().Consul().KV().Put(mark, nil)
		return err
	})
	for _, n := range h.lab.Nodes() {
		h.lab.Wait(fmt.Sprintf("Consul on %s to catch up", n), func() bool {
			found, _, _ := n.Consul().KV().Get(mark.Key, &api.QueryOptions{AllowStale: true})
			return found != nil && slices.Equal(found.Value, mark.Value)
		})
	}
}

func (h holdfastCluster) move(to *lab.Node) { h.lab.Holdfast("switch", everyService, "--to", to.Name) }

func (holdfastCluster) daemons(n *lab.Node) []lab.Process {
	return slices.DeleteFunc(n.Processes(""), func(p lab.Process) bool { return !strings.HasPrefix(filepath.Base(p.Args[0]), "holdfast") })
}

func (holdfastCluster) checkInterval() time.Duration { return 0 }
