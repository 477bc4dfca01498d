package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	// shortestRequest is more bytes than gRPC's pings and window updates take under TLS.
	shortestRequest = 80
	consulRPCPort   = "8300"
)

// watchLease returns a function that tells, once the owner is off, when its lease
// and margin ended. It asks the kernel and not holdfast: they run from the owner's
// last heartbeat or request for a vouch, as stamped on its arrival at another node.
// So the time after that end includes every delay of the peers in seeing that
// renewal, and all of the vote, the eviction and the start.
func (h holdfastCluster) watchLease(owner *lab.Node) (ended func() time.Time) {
	var (
		taps    []*net.IPConn
		reading sync.WaitGroup
		last    = make([]time.Time, len(h.lab.Nodes()))
	)
	renews := func(s segment) bool {
		heartbeat := s.toPort == consulRPCPort && bytes.Contains(s.payload, []byte(kv.MemberKey(owner.Name)))
		return s.from == owner.IP && (heartbeat || s.toPort == lab.AgentPort && len(s.payload) >= shortestRequest)
	}
	for i, n := range h.lab.Except(owner) {
		tap, err := openTap(n)
		require.NoError(h.t, err)
		taps = append(taps, tap)
		reading.Go(func() { last[i] = lastArrival(tap, renews) })
	}
	return func() (latest time.Time) {
		for _, tap := range taps {
			_ = tap.Close()
		}
		reading.Wait()
		for _, at := range last {
			if at.After(latest) {
				latest = at
			}
		}
		require.NotZero(h.t, latest, "%s was not seen to renew its lease", owner)
		return latest.Add(h.lease + lease.Margin(h.lease))
	}
}

// openTap gets a copy of each TCP segment that arrives at a node, with the kernel's time.
func openTap(n *lab.Node) (tap *net.IPConn, err error) {
	if err = n.InNetwork(func() (err error) {
		tap, err = net.ListenIP("ip4:tcp", nil)
		return err
	}); err != nil {
		return nil, err
	}
	raw, err := tap.SyscallConn()
	if err != nil {
		return nil, err
	}
	var stampErr error
	err = raw.Control(func(fd uintptr) { stampErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1) })
	return tap, errors.Join(err, stampErr)
}

type segment struct {
	from, toPort string
	payload      []byte
}

// lastArrival reads until the tap is closed.
func lastArrival(tap *net.IPConn, matches func(segment) bool) (last time.Time) {
	packet, control := make([]byte, 4096), make([]byte, 64)
	for {
		size, controlSize, _, from, err := tap.ReadMsgIP(packet, control)
		if err != nil {
			return last
		}
		// Both headers give their length in words.
		tcp := packet[4*(packet[0]&0xf) : size]
		arrived := segment{from: from.String(), toPort: strconv.Itoa(int(binary.BigEndian.Uint16(tcp[2:]))), payload: tcp[4*(tcp[12]>>4):]}
		if _, stamp, _, err := unix.ParseOneSocketControlMessage(control[:controlSize]); err == nil && matches(arrived) {
			last = time.Unix(int64(binary.NativeEndian.Uint64(stamp)), int64(binary.NativeEndian.Uint64(stamp[8:])))
		}
	}
}
