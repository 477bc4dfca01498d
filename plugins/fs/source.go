package fs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// This file tells whether a mount's source is away: its disk's paths, or its server. That is the node's condition.
// Each test says so only if it is sure, since it rules the node out.

const (
	// connectTimeout allows for one lost packet.
	connectTimeout = 2 * time.Second
	// readPatience is for a mount that seems to work, as a disk that is merely busy has no fault.
	readPatience = time.Second
)

// absence is for a mount that is not made. It reads no disk.
func (m mount) absence(ctx context.Context) string {
	if m.kind == kindNetwork {
		return m.serverFault(ctx)
	}
	if !m.kind.onDevice() {
		return ""
	}
	// A tag that udev does not know may be on a disk that another node has formatted since.
	_, number, err := findDevice(ctx, m.source, searchScope{})
	if _, _, tagged := sdk.DeviceTag(m.source); errors.Is(err, errNoDevice) && !tagged {
		return err.Error()
	}
	if err == nil && pathsOffline(sysfsOf(number)) {
		return "no path to " + m.source + " is online"
	}
	return ""
}

// outage is for a mount that is made, or that has just failed. A disk that does not answer within patience is not away.
func (m mount) outage(ctx context.Context, device string, patience time.Duration) string {
	if m.kind == kindNetwork {
		return m.serverFault(ctx)
	}
	if !m.kind.onDevice() {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := ask(ctx, "reading "+device, func() (struct{}, error) { return struct{}{}, readFirstBlock(device) })
	for _, away := range []error{unix.EIO, unix.ENXIO, unix.ENODEV, unix.ENOLINK} {
		if errors.Is(err, away) {
			return fmt.Sprintf("%s cannot be read: %v", m.source, away)
		}
	}
	return ""
}

// readFirstBlock goes past the cache, which answers for a disk long after it has gone.
func readFirstBlock(device string) error {
	file, err := os.OpenFile(device, os.O_RDONLY|unix.O_DIRECT, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return unix.ENODEV
	} else if err != nil {
		return err
	}
	defer file.Close()
	aligned, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	_, err = file.Read(aligned)
	return errors.Join(err, unix.Munmap(aligned))
}

func sysfsOf(number uint64) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number))
}

// pathsOffline reports whether the kernel has given up every disk beneath a block device.
func pathsOffline(dir string) bool {
	if _, err := os.Stat(dir + "/partition"); err == nil {
		dir += "/.." // through the link, so not cleaned
	}
	if beneath, _ := os.ReadDir(dir + "/slaves"); len(beneath) > 0 {
		return !slices.ContainsFunc(beneath, func(e fs.DirEntry) bool { return !pathsOffline(filepath.Join("/sys/class/block", e.Name())) })
	}
	state, _ := os.ReadFile(dir + "/device/state") // only SCSI and NVMe disks have one
	return slices.Contains([]string{"offline", "transport-offline", "blocked", "dead"}, strings.TrimSpace(string(state)))
}

// server is the host that the mount connects to, and the ports of which one must answer. There are none if that is not known.
func (m mount) server() (host string, ports []string) {
	options := map[string]string{}
	for _, option := range m.options {
		name, value, _ := strings.Cut(option, "=")
		options[name] = value
	}
	_, udp := options["udp"]
	_, rdma := options["rdma"]
	switch {
	case udp || rdma || options["proto"] != "" && !strings.HasPrefix(options["proto"], "tcp"):
		return "", nil
	case strings.HasPrefix(m.name, "nfs"):
		host, _, _ = strings.Cut(m.source, ":/")
		if ports = []string{"2049"}; options["vers"] == "3" || options["nfsvers"] == "3" {
			ports = append(ports, "111") // rpcbind may name another
		}
	case m.name == "cifs":
		host, _, _ = strings.Cut(strings.TrimLeft(plainRemote(m.source), "/"), "/")
		ports = []string{"445", "139"}
	}
	for _, name := range []string{"ip", "addr"} {
		if options[name] != "" {
			host = options[name]
		}
	}
	switch port := options["port"]; {
	case port == "0":
		ports = nil
	case port != "" && ports != nil:
		ports = []string{port}
	}
	return strings.Trim(host, "[]"), ports
}

func (m mount) serverFault(ctx context.Context) string {
	host, ports := m.server()
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for _, port := range ports {
		connection, err := new(net.Dialer).DialContext(limited, "tcp", net.JoinHostPort(host, port))
		if err == nil {
			_ = connection.Close()
		}
		// mount may know the name from elsewhere than DNS, and the service's own address may bring the route.
		var dns *net.DNSError
		if err == nil || ctx.Err() != nil || errors.As(err, &dns) && dns.IsNotFound || errors.Is(err, unix.ENETUNREACH) {
			return ""
		}
	}
	if ports == nil {
		return ""
	}
	return fmt.Sprintf("the server %s does not answer on port %s", host, ports[0])
}
