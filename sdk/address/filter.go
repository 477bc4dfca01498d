package address

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// linger is how long a filter drops after the deadline: longer than any address
// lives on. After that, what a dead agent has left behind has no effect.
const linger = Grace + firstLife + 3*time.Second

// Filter has the kernel drop the traffic of addresses from a deadline on, since
// their lifetimes end up to seconds later. Only pings pass, by which other nodes
// see that an address is still there. It is for one goroutine at a time.
//
// Each of its nftables tables has two sets whose elements time out, one at the
// deadline and one later. The rules drop while only the second has any.
type Filter struct {
	// Table names the tables.
	Table string

	conn *nftables.Conn
	// installed is what the tables are known to name.
	installed []netip.Addr
	touched   bool
}

var filterWorks atomic.Bool

// CanFilter returns why a [Filter] cannot work on this node, or nil.
func CanFilter() error {
	if filterWorks.Load() {
		return nil
	}
	trial := Filter{Table: fmt.Sprint("holdfast-trial-", os.Getpid())}
	defer trial.Close()
	err := trial.transact(func() error {
		defer trial.remove()
		return trial.create(nil, 0)
	})
	filterWorks.Store(err == nil)
	return err
}

// Set names the addresses and the deadline. With no address, it removes the tables.
func (f *Filter) Set(addrs []netip.Addr, deadline boottime.Time) error {
	addrs = slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare))
	if len(addrs) == 0 && !f.touched {
		return nil
	}
	update := func() error {
		if slices.Equal(addrs, f.installed) {
			return f.renew(deadline)
		}
		return errors.Join(f.name(addrs), f.renew(deadline))
	}
	// An update fails if the ruleset has been flushed, as by a firewall's reload.
	if len(addrs) > 0 && len(f.installed) > 0 && f.transact(update) == nil {
		f.installed = addrs
		return nil
	}
	f.installed, f.touched = nil, true
	err := f.transact(func() error {
		if f.remove(); len(addrs) == 0 {
			return nil
		}
		return f.create(addrs, deadline)
	})
	if err == nil {
		f.installed, f.touched = addrs, len(addrs) > 0
	}
	return err
}

// Close leaves the tables as they are.
func (f *Filter) Close() {
	if f.conn != nil {
		_ = f.conn.CloseLasting()
		f.conn = nil
	}
}

func (f *Filter) transact(queue func() error) (err error) {
	if f.conn == nil { // it is kept, as closing it takes the kernel milliseconds
		f.conn, err = nftables.New(nftables.AsLasting())
	}
	if err == nil {
		err = queue()
	}
	if err == nil {
		err = f.conn.Flush()
	}
	if err == nil {
		return nil
	}
	f.Close()
	if errno, found := errors.AsType[unix.Errno](err); found {
		err = errno // the library repeats it for each message
	}
	return fmt.Errorf("setting up nftables: %w", err)
}

func (f *Filter) tables() (inet, arp *nftables.Table) {
	return &nftables.Table{Name: f.Table, Family: nftables.TableFamilyINet}, &nftables.Table{Name: f.Table, Family: nftables.TableFamilyARP}
}

func (f *Filter) remove() {
	inet, arp := f.tables()
	f.conn.DelTable(f.conn.AddTable(inet))
	f.conn.DelTable(f.conn.AddTable(arp))
}

func timedSets(table *nftables.Table) (leased, lingering *nftables.Set) {
	return &nftables.Set{Table: table, Name: "leased", KeyType: nftables.TypeEtherType, HasTimeout: true},
		&nftables.Set{Table: table, Name: "lingering", KeyType: nftables.TypeEtherType, HasTimeout: true}
}

func (f *Filter) renew(deadline boottime.Time) (err error) {
	inet, arp := f.tables()
	left := deadline.Sub(boottime.Now())
	for table, protocols := range map[*nftables.Table][]uint16{inet: {unix.ETH_P_IP, unix.ETH_P_IPV6}, arp: {unix.ETH_P_ARP}} {
		leased, lingering := timedSets(table)
		for set, timeout := range map[*nftables.Set]time.Duration{leased: left, lingering: max(left, 0) + linger} {
			if f.conn.FlushSet(set); timeout <= 0 {
				continue
			}
			var elements []nftables.SetElement
			for _, protocol := range protocols {
				// Less than a tick of the kernel's clock could come to 0, which is for ever.
				element := nftables.SetElement{Key: binaryutil.BigEndian.PutUint16(protocol), Timeout: max(timeout, 10*time.Millisecond)}
				elements = append(elements, element)
			}
			err = errors.Join(err, f.conn.SetAddElements(set, elements))
		}
	}
	return err
}

func (f *Filter) addressSets() (v4, v6, senders *nftables.Set) {
	inet, arp := f.tables()
	return &nftables.Set{Table: inet, Name: "ipv4", KeyType: nftables.TypeIPAddr},
		&nftables.Set{Table: inet, Name: "ipv6", KeyType: nftables.TypeIP6Addr},
		&nftables.Set{Table: arp, Name: "ipv4", KeyType: nftables.TypeIPAddr}
}

// zonedSet has the addresses that are holdfast's on one link only.
func (f *Filter) zonedSet() *nftables.Set {
	inet, _ := f.tables()
	return &nftables.Set{Table: inet, Name: "link-local", KeyType: nftables.MustConcatSetType(nftables.TypeIFName, nftables.TypeIP6Addr)}
}

// keyOf is an address as a set has it: after its link's name, if it has a zone.
func keyOf(addr netip.Addr) []byte {
	if addr.Zone() == "" || !isPerLink(addr) {
		return addr.AsSlice()
	}
	name := make([]byte, unix.IFNAMSIZ)
	if link, err := netlink.LinkByName(addr.Zone()); err == nil {
		copy(name, link.Attrs().Name) // the zone may be an alternative name
	} else {
		copy(name, addr.Zone())
	}
	return append(name, addr.AsSlice()...)
}

func (f *Filter) name(addrs []netip.Addr) (err error) {
	v4, v6, senders := f.addressSets()
	var keys [][]byte
	for _, addr := range addrs {
		keys = append(keys, keyOf(addr))
	}
	for _, set := range []*nftables.Set{v4, v6, senders, f.zonedSet()} {
		f.conn.FlushSet(set)
		var elements []nftables.SetElement
		for _, key := range keys {
			if len(key) == int(set.KeyType.Bytes) {
				elements = append(elements, nftables.SetElement{Key: key})
			}
		}
		for some := range slices.Chunk(elements, 1000) { // an attribute holds 64 KiB
			err = errors.Join(err, f.conn.SetAddElements(set, some))
		}
	}
	return err
}

func (f *Filter) create(addrs []netip.Addr, deadline boottime.Time) error {
	inet, arp := f.tables()
	v4, v6, senders := f.addressSets()
	sets := []*nftables.Set{v4, v6, senders, f.zonedSet()}
	for _, table := range []*nftables.Table{inet, arp} {
		leased, lingering := timedSets(f.conn.AddTable(table))
		sets = append(sets, leased, lingering)
	}
	for _, set := range sets {
		if err := f.conn.AddSet(set, nil); err != nil {
			return err
		}
	}

	// The offsets are those of the destination, the source and ARP's sender.
	incoming := f.chain(inet, "prerouting", nftables.ChainHookPrerouting)
	f.passPing(incoming, 8, 128)
	f.drop(incoming, family(unix.NFPROTO_IPV4), 16, v4)
	f.drop(incoming, family(unix.NFPROTO_IPV6), 24, v6)
	f.dropZoned(incoming, expr.MetaKeyIIFNAME, 24)
	outgoing := f.chain(inet, "output", nftables.ChainHookOutput)
	f.passPing(outgoing, 0, 129)
	f.drop(outgoing, family(unix.NFPROTO_IPV4), 12, v4)
	f.drop(outgoing, family(unix.NFPROTO_IPV6), 8, v6)
	f.dropZoned(outgoing, expr.MetaKeyOIFNAME, 8)
	const arpOutput = 1
	f.drop(f.chain(arp, "output", nftables.ChainHookRef(arpOutput)), nil, 14, senders)
	return errors.Join(f.name(addrs), f.renew(deadline))
}

// chain begins with the rules that pass everything while the lease holds, and once the addresses have gone.
func (f *Filter) chain(table *nftables.Table, name string, hook *nftables.ChainHook) *nftables.Chain {
	chain := f.conn.AddChain(&nftables.Chain{
		Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityRaw,
	})
	protocol := &expr.Meta{Key: expr.MetaKeyPROTOCOL, Register: 1}
	f.rule(chain, expr.VerdictAccept, protocol, &expr.Lookup{SourceRegister: 1, SetName: "leased"})
	f.rule(chain, expr.VerdictAccept, protocol, &expr.Lookup{SourceRegister: 1, SetName: "lingering", Invert: true})
	return chain
}

func (f *Filter) rule(chain *nftables.Chain, verdict expr.VerdictKind, match ...expr.Any) {
	f.conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: append(match, &expr.Verdict{Kind: verdict})})
}

func equals(value byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{value}}
}

func family(number byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, equals(number)}
}

func (f *Filter) passPing(chain *nftables.Chain, icmpType, icmp6Type byte) {
	for _, kind := range [][2]byte{{unix.IPPROTO_ICMP, icmpType}, {unix.IPPROTO_ICMPV6, icmp6Type}} {
		f.rule(chain, expr.VerdictAccept, &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals(kind[0]),
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 1}, equals(kind[1]))
	}
}

func (f *Filter) drop(chain *nftables.Chain, match []expr.Any, offset uint32, set *nftables.Set) {
	f.rule(chain, expr.VerdictDrop, append(match,
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: set.KeyType.Bytes},
		&expr.Lookup{SourceRegister: 1, SetName: set.Name})...)
}

func (f *Filter) dropZoned(chain *nftables.Chain, link expr.MetaKey, offset uint32) {
	f.rule(chain, expr.VerdictDrop, append(family(unix.NFPROTO_IPV6),
		&expr.Meta{Key: link, Register: 1},
		&expr.Payload{DestRegister: 2, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: nftables.TypeIP6Addr.Bytes},
		&expr.Lookup{SourceRegister: 1, SetName: f.zonedSet().Name})...)
}
