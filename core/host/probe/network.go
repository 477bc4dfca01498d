package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	// sends is how often a ping or a DNS query goes out within the timeout, so that one lost packet is no failure.
	sends     = 4
	maxPacket = 1500
)

// attempts try one target. Their errors continue a sentence that begins with it.
var attempts = map[spec.ProbeType]func(ctx context.Context, p spec.Probe, target string) error{
	spec.ProbeLink: checkLink, spec.ProbePing: ping, spec.ProbeTCP: connect, spec.ProbeHTTP: get, spec.ProbeDNS: resolve,
}

// tryTargets tries all at once, and passes with the first that answers.
func tryTargets(ctx context.Context, p spec.Probe) error {
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	type outcome struct {
		index int
		err   error
	}
	outcomes, faults := make(chan outcome, len(p.Targets)), make([]string, len(p.Targets))
	for i, target := range p.Targets {
		faults[i] = fmt.Sprintf("%s: no answer within %s", shown(p, target), p.Timeout)
		go func() { outcomes <- outcome{i, attempts[p.Type](ctx, p, target)} }()
	}
	for range p.Targets {
		select {
		case <-ctx.Done():
		case o := <-outcomes:
			if o.err == nil {
				return nil
			}
			if timeout, ok := errors.AsType[net.Error](o.err); !ok || !timeout.Timeout() {
				faults[o.index] = shown(p, p.Targets[o.index]) + ": " + cause(o.err).Error()
			}
		}
	}
	return errors.New(strings.Join(faults, "; "))
}

// shown leaves out a URL's query, which may hold a secret.
func shown(p spec.Probe, target string) string {
	if p.Server != "" {
		return target + " at " + p.Server
	}
	target, _, _ = strings.Cut(target, "?")
	return target
}

// cause leaves out what Go's errors repeat of the request, and the local port, which differs with each run.
func cause(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the name is not resolved: " + dns.Err[strings.LastIndex(": "+dns.Err, ": "):])
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}

func checkLink(_ context.Context, _ spec.Probe, name string) error {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return errors.New("there is no such interface")
	}
	switch {
	case err != nil:
		return err
	case link.Attrs().RawFlags&unix.IFF_UP == 0:
		return errors.New("the interface is set down")
	case link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0:
		return errors.New("no carrier")
	case link.Attrs().RawFlags&unix.IFF_DORMANT != 0:
		return errors.New("the interface is dormant")
	}
	return nil
}

func connect(ctx context.Context, _ spec.Probe, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// get makes a new connection each time, and neither follows a redirect nor uses a proxy.
func get(ctx context.Context, p spec.Probe, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "holdfast-probe")
	transport := &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: !p.VerifyTLS},
		// A transport goes on connecting after its request has ended, so attempts would pile up.
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) { return dial(ctx, network, address) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if code := response.StatusCode; code < http.StatusOK || code >= http.StatusBadRequest {
		return fmt.Errorf("the status is %d", code)
	}
	return nil
}

// dial returns a connection that is closed when ctx ends.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// exchange sends a packet again and again, until one comes that answers it.
func exchange(conn net.Conn, p spec.Probe, request []byte, answers func([]byte) bool) error {
	buffer := make([]byte, maxPacket)
	for {
		_, err := conn.Write(request)
		_ = conn.SetReadDeadline(time.Now().Add(p.Timeout / sends))
		for err == nil {
			var n int
			// Unlike Read, ReadFrom strips the IPv4 header.
			if n, _, err = conn.(net.PacketConn).ReadFrom(buffer); err == nil && answers(buffer[:n]) {
				return nil
			}
		}
		if errors.Is(err, net.ErrClosed) {
			return os.ErrDeadlineExceeded
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

func ping(ctx context.Context, p spec.Probe, host string) error {
	addresses, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	if err != nil {
		return err
	}
	network, request, reply := "ip6:58", icmp.Type(ipv6.ICMPTypeEchoRequest), icmp.Type(ipv6.ICMPTypeEchoReply)
	if addresses[0].IP.To4() != nil {
		network, request, reply = "ip4:1", ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply
	}
	conn, err := dial(ctx, network, addresses[0].String())
	if err != nil {
		return err
	}
	nonce := []byte(rand.Text())
	packet, err := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: int(binary.BigEndian.Uint16(nonce)), Data: nonce}}).Marshal(nil)
	if err != nil {
		return err
	}
	return exchange(conn, p, packet, func(packet []byte) bool {
		message, err := icmp.ParseMessage(reply.Protocol(), packet)
		return err == nil && message.Type == reply && bytes.HasSuffix(packet, nonce)
	})
}

// resolve asks a given server itself, since Go's resolver would answer from /etc/hosts.
func resolve(ctx context.Context, p spec.Probe, name string) error {
	if p.Server == "" {
		_, err := net.DefaultResolver.LookupHost(ctx, name)
		return err
	}
	conn, err := dial(ctx, "udp", p.Server)
	if err != nil {
		return err
	}
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		answer, err := query(conn, p, name, kind)
		switch {
		case err != nil:
			return err
		case answer.RCode == dnsmessage.RCodeNameError:
			return errors.New("there is no such name")
		case answer.RCode != dnsmessage.RCodeSuccess:
			return errors.New("the server answers " + strings.TrimPrefix(answer.RCode.String(), "RCode"))
		case answer.Truncated: // it has too many addresses for one packet
			return nil
		}
		for _, record := range answer.Answers {
			if record.Header.Type == kind {
				return nil
			}
		}
	}
	return errors.New("the name has no address")
}

func query(conn net.Conn, p spec.Probe, name string, kind dnsmessage.Type) (answer dnsmessage.Message, err error) {
	question := dnsmessage.Question{Type: kind, Class: dnsmessage.ClassINET}
	if question.Name, err = dnsmessage.NewName(strings.TrimSuffix(name, ".") + "."); err != nil {
		return answer, err
	}
	var id [2]byte
	_, _ = rand.Read(id[:]) // it never fails
	header := dnsmessage.Header{ID: binary.BigEndian.Uint16(id[:]), RecursionDesired: true}
	packet, err := (&dnsmessage.Message{Header: header, Questions: []dnsmessage.Question{question}}).Pack()
	if err != nil {
		return answer, err
	}
	err = exchange(conn, p, packet, func(packet []byte) bool {
		return (answer.Unpack(packet) == nil || answer.Truncated) && answer.Response && answer.ID == header.ID
	})
	return answer, err
}
