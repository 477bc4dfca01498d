package lab

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// cut silently drops frames from one port of the switch to another. An empty name is any port.
type cut struct {
	from, to   string
	consulOnly bool
}

func (n *Node) port() string { return serviceNet.port(n.host) }

func bothWays(a, b string, consulOnly bool) []cut {
	return []cut{{from: a, to: b, consulOnly: consulOnly}, {from: b, to: a, consulOnly: consulOnly}}
}

// Isolate cuts the node off from everyone, the client too. Like every cut, it
// drops packets silently, leaves the carrier up and lasts through reboots.
func (n *Node) Isolate() {
	n.lab.t.Helper()
	n.lab.addCuts(bothWays(n.port(), "", false)...)
}

// Partition cuts a group off from the other nodes; call it again for more groups.
// The client still reaches everyone.
func (l *Lab) Partition(group ...*Node) {
	l.t.Helper()
	var cuts []cut
	for _, inside := range group {
		for _, outside := range l.Except(group...) {
			cuts = append(cuts, bothWays(inside.port(), outside.port(), false)...)
		}
	}
	l.addCuts(cuts...)
}

// PartitionAll cuts every node off from every other. The client still reaches everyone.
func (l *Lab) PartitionAll() {
	l.t.Helper()
	for _, n := range l.Nodes() {
		l.Partition(n)
	}
}

// Drop loses what one node sends to another, and nothing in the other direction.
func (l *Lab) Drop(from, to *Node) {
	l.t.Helper()
	l.addCuts(cut{from: from.port(), to: to.port()})
}

// BlockConsul cuts Consul's traffic between the node and the others. Agents still reach each other.
func (n *Node) BlockConsul() {
	n.lab.t.Helper()
	n.lab.addCuts(bothWays(n.port(), "", true)...)
}

// UnblockConsul undoes [Node.BlockConsul] alone.
func (n *Node) UnblockConsul() {
	n.lab.t.Helper()
	n.lab.must(n.lab.network.changeCuts(func(cuts map[cut]bool) {
		for _, c := range bothWays(n.port(), "", true) {
			delete(cuts, c)
		}
	}))
}

// Unplug takes the carrier from eth0, until [Lab.Heal] or the next boot.
func (n *Node) Unplug() {
	n.lab.t.Helper()
	n.lab.must(n.lab.network.setCarrier(n.port(), false))
}

// Heal undoes every network fault.
func (l *Lab) Heal() {
	l.t.Helper()
	l.must(l.network.changeCuts(func(cuts map[cut]bool) { clear(cuts) }))
	l.must(l.endImpairments())
	for _, n := range l.Nodes() {
		var err error
		n.power.Lock()
		if n.IsOn() {
			err = l.network.setCarrier(n.port(), true)
		}
		n.power.Unlock()
		l.must(err)
	}
	l.regossip()
}

func (l *Lab) addCuts(added ...cut) {
	l.t.Helper()
	l.must(l.network.changeCuts(func(cuts map[cut]bool) {
		for _, c := range added {
			cuts[c] = true
		}
	}))
}

// changeCuts replaces the switch's filter in one transaction.
func (w *network) changeCuts(change func(map[cut]bool)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(w.cuts)
	conn, err := nftables.New(nftables.WithNetNSFd(int(w.fabric)))
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyBridge, Name: "lab"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "cuts", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	})
	conn.FlushChain(chain)
	for c := range w.cuts {
		for _, match := range c.matches() {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(match, &expr.Verdict{Kind: expr.VerdictDrop})})
		}
	}
	return conn.Flush()
}

// matches lists the conditions, any of which dooms a frame.
func (c cut) matches() (alternatives [][]expr.Any) {
	ports := func() []expr.Any {
		return append(matchPort(expr.MetaKeyIIFNAME, c.from), matchPort(expr.MetaKeyOIFNAME, c.to)...)
	}
	if !c.consulOnly {
		return [][]expr.Any{ports()}
	}
	const sourceOffset, destinationOffset = 0, 2
	for _, offset := range []uint32{sourceOffset, destinationOffset} {
		alternatives = append(alternatives, append(ports(),
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: []byte{unix.IPPROTO_TCP}, ToData: []byte{unix.IPPROTO_UDP}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 2},
			&expr.Range{
				Op: expr.CmpOpEq, Register: 1,
				FromData: binary.BigEndian.AppendUint16(nil, consulFirstPort),
				ToData:   binary.BigEndian.AppendUint16(nil, consulHTTPPort),
			}))
	}
	return alternatives
}

func matchPort(key expr.MetaKey, name string) []expr.Any {
	if name == "" {
		return nil
	}
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(name + "\x00")}}
}
