package drivers

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// beneath joins a path, or returns "" if there is no root, as where there is no agent.
func beneath(root string, elements ...string) string {
	if root == "" {
		return ""
	}
	return filepath.Join(root, filepath.Join(elements...))
}

// ServiceGroup has a suffix so that a service named "tasks" or "cpu.stat" does
// not meet the cgroup's file of that name.
func (h *Host) ServiceGroup(service spec.Path) string {
	return beneath(h.config.GroupRoot, service.Flat()+".svc")
}

func (h *Host) serviceRunDir(service spec.Path) string {
	return beneath(h.config.RunDir, "resources", service.Flat())
}

// Places says where a resource that is in no subset keeps things. It is empty where there is no agent.
func (h *Host) Places(service spec.Path, resourceID string) sdk.Places {
	return sdk.Places{
		RunDir:       beneath(h.serviceRunDir(service), resourceID),
		SharedRunDir: h.SharedRunDir(),
		StateDir:     beneath(h.config.StateDir, "resources", service.Flat(), resourceID),
		LogFile:      beneath(h.LogDir(service), resourceID+".log"),
		ProcessGroup: beneath(h.ServiceGroup(service), resourceID),
	}
}

// LogDir holds RESOURCEID.log for each of a service's resources.
func (h *Host) LogDir(service spec.Path) string {
	return beneath(h.config.StateDir, "logs", service.Flat())
}

// StartTriggerCut names the group of all of a service's start and run triggers.
func (h *Host) StartTriggerCut(service spec.Path) sdk.Cut {
	return sdk.Cut{ProcessGroup: beneath(h.ServiceGroup(service), "@triggers")}
}

// Forget removes the groups, run directories and logs of a deleted service, unless a
// process of it is left. Its resources' state directories stay.
func (h *Host) Forget(service spec.Path) error {
	if service == "" {
		return errors.New("no service is named")
	}
	if group := h.ServiceGroup(service); group != "" {
		if err := errors.Join(procgroup.Open(group).Remove(), procgroup.Open(h.RestoreCut(service).ProcessGroup).Remove()); err != nil {
			return err
		}
	}
	for d := range h.drivers.values {
		d.dropUser(service)
	}
	h.withStorage.entries.Delete(service)
	h.watchers.entries.Delete(service)
	go h.DropLogs(service) // a stalled disk must not hold the caller up
	return os.RemoveAll(h.serviceRunDir(service))
}

// LoggedServices lists the services that have logs.
func (h *Host) LoggedServices() (services []spec.Path) {
	entries, _ := os.ReadDir(beneath(h.config.StateDir, "logs")) // there may be none
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != "lost+found" {
			services = append(services, spec.PathFromFlat(entry.Name()))
		}
	}
	return services
}

// DropLogs removes a service's logs.
func (h *Host) DropLogs(service spec.Path) {
	if err := os.RemoveAll(h.LogDir(service)); err != nil {
		h.config.Log.Warn("cannot remove the logs of a deleted service", "service", service, "error", err)
	}
}

// SharedRunDir is common to all resources on the node.
func (h *Host) SharedRunDir() string { return beneath(h.config.RunDir, "shared") }

// ServiceErrands is a stand-in resource for the commands of a service that belong to none of its resources.
func (h *Host) ServiceErrands(service spec.Path, node, name string) sdk.Resource {
	return sdk.Resource{Service: string(service), ID: name, Node: node, Places: h.Places(service, name)}
}
