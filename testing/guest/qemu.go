package guest

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// guestMark is on the kernel's command line in a guest, and nowhere else.
const guestMark = "holdfast_guest=1"

// machine is what differs between architectures.
type machine struct{ qemu, model, cpu, console, kernel string }

func (c Config) machine() machine {
	if c.ARM64 {
		return machine{qemu: "qemu-system-aarch64", model: "virt", cpu: "cortex-a72", console: "ttyAMA0", kernel: ".tools/guest-arm64"}
	}
	return machine{qemu: "qemu-system-x86_64", model: "pc", cpu: "qemu64,+rdrand", console: "ttyS0", kernel: ".tools/guest"}
}

// root is the host's directory that the guest has for its root, and modules is where that has the kernel's.
func (g *Guest) root() (root, modules string) {
	unpacked := filepath.Join(g.kernel, "kernel")
	if g.config.ARM64 {
		return unpacked, "/lib/modules"
	}
	return "/", filepath.Join(unpacked, "lib/modules")
}

// The files that QEMU inherits.
const (
	monitorFD = iota + 3
	jobsFD
	tapFD
)

var watchdogArgs = map[WatchdogModel][]string{
	I6300ESB: {"-device", "i6300esb"},
	// Before version 8, QEMU straps the chipset never to reset.
	TCO:  {"-machine", "q35", "-global", "ICH9-LPC.noreboot=false"},
	IPMI: {"-device", "ipmi-bmc-sim,id=bmc", "-device", "isa-ipmi-kcs,bmc=bmc"},
}

func (g *Guest) qemuArgs() []string {
	// Commas separate QEMU's options, unless doubled.
	escape := strings.NewReplacer(",", ",,").Replace
	machine := g.config.machine()
	root, _ := g.root()
	args := []string{
		"-accel", "tcg", "-machine", machine.model, "-cpu", machine.cpu, "-m", strconv.Itoa(cmp.Or(g.config.MemoryMiB, 768)),
		"-nodefaults", "-display", "none", "-serial", "stdio", "-uuid", g.id.String(),
		// A reset ends QEMU, and the next boot gets a new one.
		"-no-reboot", "-action", "watchdog=reset",
		"-kernel", filepath.Join(g.kernel, "vmlinux"), "-initrd", filepath.Join(g.kernel, "initrd"), "-append", g.kernelArgs(),
		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", monitorFD), "-mon", "monitor,mode=control",
		"-chardev", fmt.Sprintf("socket,id=jobs,fd=%d", jobsFD),
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=jobs",
		"-virtfs", "local,mount_tag=host,security_model=none,multidevs=remap,readonly=on,path=" + escape(root),
		"-virtfs", "local,mount_tag=shared,security_model=none,multidevs=remap,path=" + escape(g.Dir),
	}
	args = append(args, watchdogArgs[g.config.Watchdog]...)
	for i, image := range append([]string{g.persistentImage()}, g.config.Disks...) {
		// Whatever reaches QEMU outlasts it in the host's cache, so flushing that would only take time.
		args = append(args,
			"-drive", fmt.Sprintf("id=disk%d,if=none,format=raw,cache=unsafe,file.locking=off,file=%s", i, escape(image)),
			"-device", fmt.Sprintf("virtio-blk-pci,drive=disk%d", i))
	}
	if g.tap != nil {
		args = append(args,
			"-netdev", fmt.Sprintf("tap,id=lab,fd=%d", tapFD),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=lab,romfile=,mac=02:00:00:4d:00:%02x", g.host))
	}
	return args
}

func (g *Guest) kernelArgs() string {
	_, modules := g.root()
	return strings.Join([]string{
		"console=" + g.config.machine().console, "quiet panic=1 sysrq_always_enabled",
		// These save time, or keep a busy host from looking like faulty hardware.
		"acpi=noirq rodata=off mitigations=off cryptomgr.notests init_on_alloc=0 audit=0 apparmor=0 " +
			"noreplace-smp no_timer_check tsc=reliable rcupdate.rcu_expedited=1",
		guestMark,
		fmt.Sprintf(`name=%s machine_id=%x address=%s address6=%s shared="%s" modules="%s"`,
			g.Name, g.id[:], g.IP, g.IP6, g.Dir, modules),
	}, " ")
}
