package fs

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// otherServices tells what belongs to the node's other services. Each method returns a service's name, or nothing.
type otherServices struct {
	r sdk.Resource
	// byPid has their processes, once those have been asked for.
	byPid map[int]string
}

// serviceOf names the service of a process group, unless that is the resource's own.
func (o *otherServices) serviceOf(group string) string {
	own := o.r.Places.ServiceGroup()
	rest, found := strings.CutPrefix(group, filepath.Dir(own)+"/")
	first, _, _ := strings.Cut(rest, "/")
	if name, isService := strings.CutSuffix(first, ".svc"); found && isService && first != filepath.Base(own) {
		return strings.Replace(name, ":", "/svc/", 1)
	}
	return ""
}

func (o *otherServices) processes() map[int]string {
	if o.byPid != nil {
		return o.byPid
	}
	o.byPid = map[int]string{}
	root := filepath.Dir(o.r.Places.ServiceGroup())
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if service := o.serviceOf(filepath.Join(root, entry.Name())); service != "" {
			pids, _ := procgroup.Open(filepath.Join(root, entry.Name())).Pids()
			for _, pid := range pids {
				o.byPid[pid] = service
			}
		}
	}
	for pid, service := range program.Containers(o.r.Places) {
		if service != o.r.Service {
			o.byPid[pid] = service
		}
	}
	return o.byPid
}

func (o *otherServices) among(users processes) string {
	for _, user := range users {
		if service := o.processes()[user.Pid]; service != "" {
			return service
		}
	}
	return ""
}

func (o *otherServices) inNamespace(id string) string {
	for pid, service := range o.processes() {
		if procOf(pid).link("ns/mnt") == id {
			return service
		}
	}
	return ""
}

// whoMounted knows of the disks that programs and triggers have mounted.
func (o *otherServices) whoMounted(disk string) string {
	mounts, _ := tether.Mounts()
	for _, mount := range mounts {
		if service := o.serviceOf(mount.Group); mount.Disk == disk && service != "" {
			return service
		}
	}
	return ""
}
