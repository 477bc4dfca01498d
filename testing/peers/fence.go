package peers

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// fenceDevices are fence_ipmilan where the lab has BMCs. Otherwise they are a
// switch that takes milliseconds, so that no device's delay counts against Pacemaker.
func (p *Pacemaker) fenceDevices() (devices []Primitive) {
	var switched []string
	for _, n := range p.lab.Nodes() {
		if n.BMC == nil {
			switched = append(switched, n.Name)
			continue
		}
		params := n.BMC.Params()
		params["password"], params["pcmk_host_list"] = n.BMC.Password, n.Name
		devices = append(devices, Primitive{ID: "fence-" + n.Name, Agent: Agent{Class: "stonith", Type: "fence_ipmilan"}, Params: params})
	}
	if len(switched) > 0 {
		params := map[string]string{"pcmk_host_list": strings.Join(switched, " ")}
		devices = append(devices, Primitive{ID: "fence-switch", Agent: Agent{Class: "stonith", Type: "fence_lab"}, Params: params})
	}
	return devices
}

// ServeSwitch installs the fence agent fence_lab, answers it, and returns its path. The agent
// cannot see other nodes, so it writes "ACTION NODE REPLY-PIPE" to a pipe.
func ServeSwitch(t lab.T, l *lab.Lab) (agent string) {
	t.Helper()
	path := filepath.Join(l.Dir, sharedDir, "switch")
	agent = l.WriteFile(sharedDir+"/sbin/fence_lab", render(t, "fence_lab.sh", path))
	require.NoError(t, unix.Mkfifo(path, 0o600))
	requests, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	served := make(chan struct{})
	go func() {
		defer close(served)
		for lines := bufio.NewScanner(requests); lines.Scan(); {
			action, rest, _ := strings.Cut(lines.Text(), " ")
			target, replyPath, _ := strings.Cut(rest, " ")
			n, power := l.Node(target), "OFF\n"
			if action == "off" {
				n.PowerOff()
			} else if n.IsOn() {
				power = "ON\n"
			}
			// The node that asked may be off by now.
			if reply, err := os.OpenFile(replyPath, os.O_WRONLY|unix.O_NONBLOCK, 0); err == nil {
				_, _ = reply.WriteString(power)
				_ = reply.Close()
			}
		}
	}()
	t.Cleanup(func() {
		_ = requests.Close()
		<-served
	})
	return agent
}
