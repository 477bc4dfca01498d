package importer

import (
	"path"
	"slices"
	"strings"
)

// Reserves reports whether the device fences by SCSI reservations, which holdfast makes for each service's disks instead.
func (f Fence) Reserves() bool {
	return f.Fault == "" && slices.Contains([]string{"fence_scsi", "fence_mpath"}, strings.ToLower(path.Base(f.Agent)))
}

func (im *Import) noteReservations(f Fence) {
	im.reserving = true
	for _, option := range f.Options {
		if option.Name == "devices" && im.Spend(f.At, len(option.Value)) {
			for device := range strings.FieldsFuncSeq(option.Value, func(r rune) bool { return r == ',' || r == ' ' }) {
				im.reservedDevices.Add(device, true)
			}
		}
	}
	im.Note(Differs, f.At,
		"the fence device %.80q becomes scsireserv on volume groups and mounted disks, and proves nothing for other resources", f.Device)
	im.Note(ToDo, f.At, "the fence device %.80q: before adopting, remove its check from /etc/watchdog.d, "+
		"which resets a node that has lost its key; and give each service disks of its own", f.Device)
}

// reserveDisks has the service reserve the disks that it alone uses.
func (s *Service) reserveDisks() {
	if !s.im.reserving || s.value("topology") == "flex" {
		return
	}
	isDisk := func(r *Resource) bool { return r.Stage == Disk }
	isGroup := func(r *Resource) bool { return isDisk(r) && r.value("type") == "vg" }
	// A group or a mount may lie on another kind of disk, such as a replica or an array, which takes no reservation.
	onlyGroups := !slices.ContainsFunc(s.Resources, func(r *Resource) bool { return isDisk(r) && !isGroup(r) })
	for _, r := range s.Resources {
		switch mounts := r.mount.isOfOneNodesDisk(); {
		case r.Inactive:
		case isGroup(r) && onlyGroups,
			mounts && (s.im.reservedDevices.Find(r.mount.Device) || !slices.ContainsFunc(s.Resources, isDisk)):
			r.Set("scsireserv", "true")
			r.Contained = true
		case mounts && onlyGroups && slices.ContainsFunc(s.Resources, func(g *Resource) bool {
			return isGroup(g) && strings.HasPrefix(r.mount.Device, "/dev/"+g.value("name")+"/")
		}):
			r.Contained = true // by its group's reservation
		}
	}
}

func (m Mount) isOfOneNodesDisk() bool {
	return m.Device != "" && !m.IsShared() && m.Type != "tmpfs" && m.Type != "bind" &&
		!slices.Contains(strings.Split(m.Options, ","), "bind") && !strings.HasPrefix(m.Device, "/dev/drbd")
}
