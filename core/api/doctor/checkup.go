package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	samples       = 5
	consulTimeout = 3 * time.Second
	// probeKey is only ever deleted, which goes through Consul's log like any write.
	probeKey kv.Key = "doctor"
)

// Checkup is what one node finds when it looks at itself. Its JSON passes between agents.
type Checkup struct {
	// Error is why the node gave none.
	Error string `json:"error,omitempty"`
	// Lacks says why a service could not start on the node.
	Lacks map[spec.Path]string `json:"lacks,omitempty"`
	// Flaws says why apply would refuse the file of a service that can start all the same.
	Flaws map[spec.Path]string `json:"flaws,omitempty"`

	// Spaces begin with that of the state directory.
	Spaces []Space `json:"spaces,omitempty"`
	// DiskSync and ConsulWrite are medians.
	DiskSync    time.Duration `json:"disk_sync"`
	DiskError   string        `json:"disk_error,omitempty"`
	ConsulWrite time.Duration `json:"consul_write"`
	ConsulError string        `json:"consul_error,omitempty"`
	// ElectionTimeout is 0 if it is not known, as on a Consul client.
	ElectionTimeout time.Duration `json:"election_timeout"`
	CatalogError    string        `json:"catalog_error,omitempty"`
	// Values tell where the node goes by another secret or config value than the cluster's, or by none.
	Values []Finding `json:"values,omitempty"`
	// OpenConsul says how Consul is open to callers without a token, if it is and that is not allowed.
	OpenConsul string `json:"open_consul,omitempty"`
}

// Host is a node, with the services that it may have to run.
type Host struct {
	Node     string
	Facts    config.Facts
	Files    []*config.File
	Drivers  config.Drivers
	StateDir string
	Consul   *consul.Client
	// Directories are the agent's others, and Held the services whose file systems are mounted here.
	Directories []Directory
	Held        map[spec.Path]bool
}

// Examine changes nothing that lasts.
func (h Host) Examine(ctx context.Context) Checkup {
	checkup := Checkup{Lacks: map[spec.Path]string{}, Flaws: map[spec.Path]string{}}
	var err error
	if checkup.DiskSync, err = h.timeDisk(); err != nil {
		checkup.DiskError = err.Error()
	}
	if err := h.examineConsul(ctx, &checkup); err != nil {
		checkup.ConsulError = consul.Plain(err).Error()
	}
	directories := append([]Directory{{Path: h.StateDir, Holds: "the state directory"}}, h.Directories...)
	for _, file := range h.Files {
		instance, problems := file.Instance(ctx, h.Facts, h.Node, h.Drivers, true)
		if i := slices.IndexFunc(problems, config.Problem.Excused); i >= 0 {
			flaw := problems[i]
			flaw.Warning = false
			checkup.Flaws[file.Path()] = flaw.String()
		}
		if instance != nil && h.Held[file.Path()] {
			directories = append(directories, dataDirectories(file.Path(), instance)...)
		}
		err := problems.Err()
		if err == nil {
			err = missingDevice(instance)
		}
		if err != nil {
			checkup.Lacks[file.Path()], _, _ = strings.Cut(err.Error(), "\n")
		}
	}
	checkup.Spaces = measure(ctx, directories)
	return checkup
}

func median(attempt func() error) (time.Duration, error) {
	times := make([]time.Duration, samples)
	for i := range times {
		began := time.Now()
		if err := attempt(); err != nil {
			return 0, err
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[samples/2], nil
}

func (h Host) timeDisk() (time.Duration, error) {
	file, err := os.CreateTemp(h.StateDir, ".doctor")
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	return median(func() error {
		_, err := file.Write(make([]byte, 4096))
		return errors.Join(err, file.Sync())
	})
}

func (h Host) examineConsul(ctx context.Context, checkup *Checkup) (err error) {
	checkup.ConsulWrite, err = median(func() error {
		ctx, cancel := context.WithTimeout(ctx, consulTimeout)
		defer cancel()
		_, err := h.Consul.Txn(ctx, []kv.Op{kv.Delete(probeKey)})
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, consulTimeout)
	defer cancel()
	options := new(api.QueryOptions).WithContext(ctx)
	var self struct {
		DebugConfig struct {
			ServerMode                bool
			ConsulRaftElectionTimeout string
		}
	}
	// A token need not be allowed to read this.
	if _, err := h.Consul.API().Raw().Query("/v1/agent/self", &self, options); err == nil && self.DebugConfig.ServerMode {
		checkup.ElectionTimeout, _ = time.ParseDuration(self.DebugConfig.ConsulRaftElectionTimeout)
	}
	return nil
}

// missingDevice looks for the devices that a service claims, up to its first disk
// resource, which may bring the rest.
func missingDevice(instance *spec.Instance) error {
	for _, r := range instance.Resources {
		switch {
		case r.Disabled || r.Optional:
			continue
		case r.Stage == sdk.StageDisk:
			return nil
		}
		for _, claim := range r.Claims {
			name, isDevice := strings.CutPrefix(string(claim), string(sdk.DeviceClaim("")))
			if !isDevice || r.Stage != sdk.StageFS {
				continue
			}
			if deviceAbsent(name) {
				return fmt.Errorf("[%s]: there is no device %s", r.ID, name)
			}
			break // the others are further names of the same device
		}
	}
	return nil
}

// deviceAbsent knows a LABEL= or UUID= only where udev keeps links for those.
func deviceAbsent(name string) bool {
	if tag, value, tagged := strings.Cut(name, "="); tagged && !filepath.IsAbs(name) {
		links := "/dev/disk/by-" + strings.ToLower(tag)
		if _, err := os.Stat(links); err != nil || strings.ContainsAny(value, " /") {
			return false
		}
		name = filepath.Join(links, value)
	}
	_, err := os.Stat(name)
	return errors.Is(err, fs.ErrNotExist)
}
