package fileserver

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// guestPair has steps that need two members with kernels of their own, and share another test's boot of them.
type guestPair struct {
	t       *testing.T
	lab     *lab.Lab
	witness *lab.Node
	vms     []*guest.Guest
}

const onThePair = "[DEFAULT]\nnodes = vm1 vm2\norchestrate = ha\nmonitor_schedule = @5s\n"

const filerConfig = `
	NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; }
	NFSv4 { Graceless = true; RecoveryBackend = fs; RecoveryRoot = /run/recovery; }
	EXPORT {
		Export_Id = 1; Path = /run/export; Pseudo = /export; Access_Type = RW; Squash = No_Root_Squash; SecType = sys;
		FSAL { Name = VFS; }
	}`

// scribe ends at the first write that fails, as a database does. It notes each one that has reached its storage.
const scribe = `
	#!/bin/sh
	while dd if=/etc/passwd of="$1/file" conv=fsync status=none; do echo >>"$2"; sleep 1; done
	exit 1`

func (p guestPair) onBoth(script string) {
	for _, vm := range p.vms {
		vm.Sh(script)
	}
}

func (p guestPair) waitSays(text string, args ...string) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		assert.Regexp(t, text, p.witness.CLI(args...).Stdout)
	}, guest.WaitLimit, 500*time.Millisecond)
}

// rideOutAbsences takes the only path to a disk from both members, and an NFS server, before a start and under running services.
func (p guestPair) rideOutAbsences() {
	t, l, filer := p.t, p.lab, p.witness
	p.onBoth(`modprobe -a dm-multipath dm-round-robin
		dmsetup create lun --noudevsync --uuid mpath-1 --table '0 65536 multipath 0 0 1 1 round-robin 0 1 1 /dev/vdc 1'
		dmsetup mknodes lun`)
	filer.Sh("mkdir /run/export /run/recovery; mount " + l.AddDisk("export").Path + " /run/export")
	setPath := func(verb string) { p.onBoth("dmsetup message lun 0 " + verb + "_path /dev/vdc") }
	written := func(service string) int {
		notes, _ := os.ReadFile(l.Dir + "/" + service + ".written")
		return len(notes)
	}
	// Each fault lasts until holdfast has met it on both members.
	comeBack := func() {
		t.Helper()
		for _, vm := range p.vms {
			p.waitSays(vm.Name+`.*/dev/mapper/lun cannot be read`, "explain", "local")
			p.waitSays(vm.Name+`.*(does not answer|has not answered)`, "explain", "remote")
		}
		setPath("reinstate")
		filer.Start("ganesha.nfsd", "-F", "-f", l.WriteFile("filer.conf", filerConfig), "-L", "STDERR", "-p", "/run/filer.pid")
		for _, service := range []string{"local", "remote"} {
			before := written(service)
			p.vms[0].Wait(service+" to write", func() bool { return written(service) > before+1 })
			p.waitSays(`(?m)^`+service+` +up `, "status")
		}
		t.Log(filer.Holdfast("events"))
		require.NotContains(t, filer.Holdfast("status", "-o", "json"), `"failures"`)
	}

	t.Log("a disk's path and a server are away at the start")
	setPath("fail")
	for service, source := range map[string]string{
		"local": "type = ext4\ndev = /dev/mapper/lun", "remote": "type = nfs\nmnt_opt = vers=4.1,timeo=20\ndev = " + filer.IP + ":/export",
	} {
		l.Apply(service, onThePair+fmt.Sprintf("[fs#1]\n%s\nmnt = /run/%s\n[app#1]\ntype = simple\nstart = %s /run/%[2]s %[4]s/%[2]s.written\n",
			source, service, l.WriteFile(service+".sh", scribe), l.Dir))
	}
	comeBack()

	t.Log("they go away under the running services")
	setPath("fail")
	filer.Process("ganesha.nfsd").Kill()
	comeBack()

	filer.Holdfast("delete", "local,remote")
	p.onBoth("dmsetup remove --noudevsync lun")
}

// moveARoutedAddress is for the dummy interface, which the lab's own kernel may lack.
func (p guestPair) moveARoutedAddress() {
	t := p.t
	t.Log("addresses on a dummy interface")
	p.onBoth("ip link add routed type dummy; ip link set routed up")
	p.lab.Apply("routed", onThePair+"[ip#1]\nname = 10.99.0.1\ndev = routed\n[ip#2]\nname = fd99::1\ndev = routed\n")
	const listing = "ip -o address show dev routed scope global; ip -4 route show proto 104; ip -6 route show proto 104"
	for i, vm := range p.vms {
		p.witness.Holdfast("switch", "routed", "--to", vm.Name)
		shown := vm.Sh(listing)
		for address, via := range map[string]string{"10.99.0.1": vm.IP, "fd99::1": vm.IP6} {
			assert.Regexp(t, fmt.Sprintf(`(?m)^%s dev routed .*metric %d\b`, address, 16_000_000-i), shown)
			p.witness.Must("ip", "route", "replace", address, "via", via)
			p.lab.WaitOK("an answer from "+address, func() error { return p.witness.Run("ping", "-c1", "-W1", address).Err() })
		}
		assert.Empty(t, p.vms[1-i].Sh(listing))
	}
	p.witness.Holdfast("delete", "routed")
	assert.Empty(t, p.vms[1].Sh(listing))
}
