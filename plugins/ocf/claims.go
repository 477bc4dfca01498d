package ocf

import (
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Metadata does not say what a parameter stands for, so these tables name, for
// stock agents, the one that holds what no other service may.
var (
	addressParameters = map[string]string{"IPaddr": "ip", "IPaddr2": "ip", "IPv6addr": "ipv6addr", "VIPArip": "ip"}
	deviceParameters  = map[string]string{"Filesystem": "device", "Raid1": "raiddev", "mdraid": "md_dev", "crypt": "encrypted_dev"}
	groupParameters   = map[string]string{"LVM": "volgrpname", "LVM-activate": "vgname"}

	// sharedFileSystems can be mounted on several nodes at once.
	sharedFileSystems = []string{"gfs2", "ocfs2", "cvfs", "lustre"}
)

func addClaims(v *sdk.Validation, a agent, given parameters) {
	if name := addressParameters[a.name]; given[name] != "" {
		text, _, _ := strings.Cut(given[name], "/")
		if addr, err := netip.ParseAddr(text); err == nil {
			v.Claims = append(v.Claims, sdk.AddressClaim(addr))
		} else {
			v.Errorf("params", "%s: %.80q is not an IP address", name, text)
		}
	}
	if name := deviceParameters[a.name]; name != "" && !slices.Contains(sharedFileSystems, given["fstype"]) {
		devices := []string{given[name]}
		if a.name == "Raid1" {
			devices = strings.Fields(given[name])
		}
		for _, device := range devices {
			if device, isDevice := deviceName(device); isDevice {
				v.Claims = append(v.Claims, sdk.DeviceClaim(device))
			}
		}
	}
	if group := given[groupParameters[a.name]]; group != "" && given["activation_mode"] != "shared" {
		v.Claims = append(v.Claims, sdk.DeviceClaim(filepath.Join("/dev", group, given["lvname"])))
	}
	if a.name == "ZFS" && given["pool"] != "" {
		v.Claims = append(v.Claims, sdk.Claim("zpool:"+given["pool"]))
	}
}

var mountFlags = regexp.MustCompile(`^(-L|-U|--label|--uuid)[ =]*(.+)$`)

// deviceName is false for a server's export or a bind mount's source.
func deviceName(text string) (name string, isDevice bool) {
	if flag := mountFlags.FindStringSubmatch(text); flag != nil {
		text = map[string]string{"-L": "LABEL=", "--label": "LABEL=", "-U": "UUID=", "--uuid": "UUID="}[flag[1]] + flag[2]
	}
	name = sdk.DeviceName(filepath.Clean(text))
	_, _, tagged := sdk.DeviceTag(name)
	return name, tagged || strings.HasPrefix(name, "/dev/")
}
