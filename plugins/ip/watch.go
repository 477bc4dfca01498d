package ip

import (
	"context"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-ha/holdfast/sdk"
)

// defenceInterval keeps two holders of an address from flooding the network.
const defenceInterval = time.Second

// Watch reports changes of status, and announces the address again when its
// link changes or another host claims it.
func (d *driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	addr, err := currentAddress(ctx, r)
	if err != nil {
		return err
	}
	events, err := d.events.listen(addr)
	defer d.events.forget(events)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defence := &defence{r: r, addr: addr, due: make(chan struct{}, 1)}
	go defence.run(ctx)

	var last sdk.Status
	stopListening := func() {}
	defer func() { stopListening() }()
	for {
		if err := d.events.resume(); err != nil {
			return err
		}
		found, err := look(r, addr)
		if err != nil {
			return err
		}
		if found.link != nil && events.linkIndex.Swap(int64(found.link.Index)) != int64(found.link.Index) {
			stopListening()
			if stopListening, err = defence.listen(ctx, found.link); err != nil {
				return err
			}
			continue // the link may have changed before its events were of interest
		}
		if found.Status != last {
			last = found.Status
			changed()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-events.addressEvent:
		case <-events.linkEvent:
			nudge(defence.due)
		}
	}
}

// defence keeps the neighbours' caches pointing at this node.
type defence struct {
	r    sdk.Resource
	addr netip.Addr
	due  chan struct{}
}

func (d *defence) run(ctx context.Context) {
	stopRepeats := func() {}
	for {
		select {
		case <-ctx.Done():
			stopRepeats()
			return
		case <-d.due:
		}
		found, _ := look(d.r, d.addr)
		if found.link == nil || found.State != sdk.Up {
			continue
		}
		announce(ctx, d.addr, found.link)
		stopRepeats()
		repeats, stop := context.WithCancel(ctx)
		stopRepeats = stop
		go repeatAnnouncement(repeats, d.r, d.addr)
		time.Sleep(defenceInterval)
	}
}

// listen looks out for rivals on a link until stop is called.
func (d *defence) listen(ctx context.Context, link *netlink.LinkAttrs) (stop func(), err error) {
	if !hasNeighbours(link) {
		return func() {}, nil
	}
	w, err := openWire(link, d.addr)
	if err != nil {
		return func() {}, err
	}
	// A handover did not wait for this question. A link that is down refuses it.
	_ = w.ask()
	go func() {
		var logged time.Time
		for {
			rival, err := w.nextRival()
			if err != nil {
				return
			}
			if time.Since(logged) > time.Minute {
				logged = time.Now()
				sdk.Logger(ctx).Warn("another host claims the address", "address", d.addr, "mac", rival.String())
			}
			nudge(d.due)
		}
	}()
	return w.close, nil
}
