package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
)

// moveConstraint is what `crm_resource --move` adds, for all services at once.
const moveConstraint = `<rsc_location id="move" rsc-pattern="^` + servicePrefix + `[0-9]+$" node=%q score="INFINITY"/>`

type pacemakerCluster struct {
	*peers.Pacemaker
	lab    *lab.Lab
	moving bool
}

func startPacemaker(token time.Duration) func(lab.T, layout) (*lab.Lab, manager) {
	return func(t lab.T, in layout) (*lab.Lab, manager) {
		l, w, config := in.newLab(t, bare), in.workload, peers.PacemakerConfig{Token: token}
		if w.hasAddress() {
			members := []peers.Primitive{peers.Address("address", serviceIP), peers.Program("program", w.command(l, 0))}
			config.Groups = []peers.Group{{ID: serviceName(0), Members: members}}
		} else {
			for number := range w.services {
				config.Primitives = append(config.Primitives, peers.Program(serviceName(number), w.command(l, number)))
			}
		}
		return l, &pacemakerCluster{Pacemaker: peers.StartPacemaker(t, l, config), lab: l}
	}
}

func (p *pacemakerCluster) settle() *lab.Node {
	p.Start(switchOn(p.lab)...)
	if p.moving {
		p.WaitIdle().Must("cibadmin", "--delete", "--xml-text", `<rsc_location id="move"/>`)
		p.moving = false
	}
	return p.WaitIdle()
}

func (p *pacemakerCluster) move(to *lab.Node) {
	to.Must("cibadmin", "--create", "--scope", "constraints", "--xml-text", fmt.Sprintf(moveConstraint, to.Name))
	p.moving = true
}

func (p *pacemakerCluster) daemons(n *lab.Node) []lab.Process { return p.Daemons(n) }

func (*pacemakerCluster) checkInterval() time.Duration { return peers.MonitorInterval }

// keepalivedCluster moves only the address: the program already runs on every node.
type keepalivedCluster struct {
	*peers.Keepalived
	lab *lab.Lab
}

func startKeepalived(t lab.T, in layout) (*lab.Lab, manager) {
	l := in.newLab(t, bare)
	return l, keepalivedCluster{Keepalived: peers.StartKeepalived(t, l, serviceIP+"/24"), lab: l}
}

func (k keepalivedCluster) settle() *lab.Node {
	switchOn(k.lab)
	for _, n := range k.lab.Nodes() {
		if len(n.Processes("labserver")) == 0 {
			command := strings.Fields(oneService.command(k.lab, 0))
			n.Start(command[0], command[1:]...)
		}
		if len(k.Daemons(n)) == 0 {
			k.Start(n)
		}
	}
	master := k.lab.Nodes()[0]
	k.lab.Wait("keepalived's first node to be the master", func() bool { return master.HasAddress(serviceIP) })
	return nil
}

// move has the master resign. The next in priority takes over, which is the node that the cases ask for.
func (k keepalivedCluster) move(*lab.Node) { k.Stop(k.lab.Nodes()[0]) }

func (k keepalivedCluster) daemons(n *lab.Node) []lab.Process { return k.Daemons(n) }

func (keepalivedCluster) checkInterval() time.Duration { return 0 }
