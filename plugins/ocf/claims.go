package ocf

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Metadata does not say what a parameter stands for, so these tables name, for
// stock agents, the one that holds what no other service may.
var (
	addressParameters = map[string]string{"IPaddr": "ip", "IPaddr2": "ip", "IPv6addr": "ipv6addr", "VIPArip": "ip"}
	deviceParameters  = map[string]string{"Filesystem": "device", "Raid1": "raiddev", "mdraid": "md_dev", "crypt": "encrypted_dev"}
	// exportParameters name what an agent hands to other machines as a disk.
	exportParameters = map[string]string{"iSCSILogicalUnit": "path", "nvmet-namespace": "backing_path"}
	groupParameters  = map[string]string{"LVM": "volgrpname", "LVM-activate": "vgname"}

	// sharedFileSystems can be mounted on several nodes at once.
	sharedFileSystems = []string{"gfs2", "ocfs2", "cvfs", "lustre"}
)

func addClaims(v *sdk.Validation, a agent, given parameters, onNode bool) {
	if name := addressParameters[a.name]; given[name] != "" {
		text, _, _ := strings.Cut(given[name], "/")
		if addr, err := netip.ParseAddr(text); err == nil {
			v.Claims = append(v.Claims, sdk.AddressClaimsOn(addr, given["nic"])...)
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
			name, isDevice := deviceName(device)
			if isDevice {
				v.Claims = append(v.Claims, sdk.DeviceClaim(name))
			}
			switch {
			case filepath.IsAbs(device) && !strings.HasPrefix(device, "//") && given["fstype"] != "none":
				// It may be a link to a device, or an image.
				v.Devices = append(v.Devices, device)
			case isDevice:
				v.Devices = append(v.Devices, name)
			case a.name == "crypt" && device != "":
				v.Devices = append(v.Devices, "UUID="+device)
			}
			if onNode && (a.name == "Raid1" || a.name == "mdraid") {
				v.Devices = append(v.Devices, arrayMembers(cmp.Or(given["raidconf"], given["mdadm_conf"]), device)...)
			}
		}
	}
	if device := given[exportParameters[a.name]]; filepath.IsAbs(device) {
		v.Devices = append(v.Devices, device)
	}
	if group := given[groupParameters[a.name]]; group != "" && given["activation_mode"] != "shared" {
		v.Claims = append(v.Claims, sdk.DeviceClaim(filepath.Join("/dev", group, given["lvname"])))
	}
	if a.name == "ZFS" && given["pool"] != "" {
		v.Claims = append(v.Claims, sdk.Claim("zpool:"+given["pool"]))
		v.Devices = append(v.Devices, "LABEL="+given["pool"]) // as its disks are labelled
	}
}

var arrayLine = regexp.MustCompile(`(?im)^ARRAY\s+(\S+)(?:.|\n[ \t])*?\sUUID=([0-9a-f:.-]+)`)

// arrayMembers names the disks of an array, or with auto of all, by the UUID that mdadm's file gives it.
func arrayMembers(file, array string) (tags []string) {
	text, _ := os.ReadFile(file) // the agent complains if it is missing
	for _, line := range arrayLine.FindAllStringSubmatch(string(text), -1) {
		id, err := uuid.Parse(strings.NewReplacer(":", "", ".", "", "-", "").Replace(line[2]))
		if err == nil && (line[1] == array || array == "auto") {
			tags = append(tags, "UUID="+id.String())
		}
	}
	return tags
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
