// Package machine is the agent's dealings with the machine under it: who it is,
// how busy it is, and resetting it.
package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/holdfast-ha/holdfast/sdk/address"
)

// BootID changes with each boot of the kernel.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// ID tells this machine from a copy of its disk that runs elsewhere. Besides the
// system's own ids it takes the burnt-in address of the interface that has the
// agent's address or, where there is none, that address itself.
func ID(listen netip.Addr) (string, error) {
	hardware := listen.String()
	listen = listen.Unmap().WithZone("")
	hash := sha256.New()
	for _, path := range []string{"/etc/machine-id", "/sys/class/dmi/id/product_uuid"} {
		id, _ := os.ReadFile(path) // either may be missing
		fmt.Fprintf(hash, "%s\n", id)
	}
	addresses, err := address.List(listen) // it allows for the guard changing them meanwhile
	if err != nil {
		return "", err
	}
	for _, entry := range addresses {
		if entry.Prefix.Addr() != listen {
			continue
		}
		link, err := netlink.LinkByIndex(entry.LinkIndex)
		if err != nil {
			return "", fmt.Errorf("the interface of %s: %w", listen, err)
		}
		if permanent := link.Attrs().PermHWAddr; len(permanent) > 0 {
			hardware = permanent.String()
		}
	}
	fmt.Fprint(hash, hardware)
	return hex.EncodeToString(hash.Sum(nil)[:8]), nil
}
