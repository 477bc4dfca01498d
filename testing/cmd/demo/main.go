// Command demo starts three nodes on this machine, serves HTTP from a floating
// address, cuts the owner's power, and shows what a client sees.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	webIP  = "10.77.0.100"
	dbIP   = "10.77.0.101"
	webURL = "http://" + webIP + ":8080/"
	dbURL  = "http://" + dbIP + ":8081/records"
)

var (
	rounds   = flag.Int("rounds", 1, "how many times to cut the power")
	shell    = flag.Bool("shell", false, "leave the cluster running, with a shell in it")
	postgres = flag.Bool("postgres", false, "show PostgreSQL failing over instead; it needs root")
	socket   = flag.String("tell", "", "pass the arguments to the running demo at this socket")
)

func main() {
	if flag.Parse(); *socket != "" {
		if err := tell(*socket, flag.Args()); err != nil {
			log.Fatal(err)
		}
		return
	}
	if *shell {
		if err := listenOnMachine(); err != nil {
			log.Fatal(err)
		}
	}
	lab.Program(func(t lab.T) {
		root := sandbox.Privileged()
		config := lab.Config{BMC: root}
		var listener net.Listener
		if *shell {
			var err error
			if listener, err = inheritedListener(); err != nil {
				t.Fatalf("%v", err)
			}
			config.AgentFlags = []string{"--api-listen", "0.0.0.0:" + apiPort}
		}
		say("Starting three nodes, each with a Consul server and an agent.")
		d := demo{lab.New(t, config), t}
		switch {
		case *postgres:
			d.failDatabaseOver()
		case root:
			d.failOver()
			d.carryDisk()
		default:
			d.failOver()
			say("As root, the demo goes on to carry a disk across a fenced power loss: loop devices need root.")
		}
		if *shell {
			d.serveDashboard(listener)
			d.shell()
		}
		say("Cleaning up.")
	})
}

type demo struct {
	*lab.Lab
	t lab.T
}

func say(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

// show runs a command on a node as a person would.
func (d demo) show(n *lab.Node, args ...string) {
	result := n.CLI(args...)
	fmt.Printf("%s$ holdfast %s\n%s%s", n, strings.ReplaceAll(strings.Join(args, " "), d.Dir+"/", ""), result.Stderr, result.Stdout)
	if err := result.Err(); err != nil {
		d.t.Fatalf("%v", err)
	}
}

func (d demo) apply(name, text string) {
	path := d.WriteFile(name+".conf", text)
	fmt.Printf("# %s.conf\n%s\n", name, strings.ReplaceAll(text, "\t", ""))
	d.show(d.Nodes()[0], "apply", path)
}

func (d demo) get(url string) {
	d.WaitOK(url, func() error {
		body, err := d.Client().Get(url)
		if err == nil {
			fmt.Printf("client$ curl %s\n%s", url, body)
		}
		return err
	})
}

func (d demo) failOver() {
	say("A service: a floating address, and a program that answers with its node and fencing token.")
	if lab.LeaseSuffices() != "" {
		say("Without root, no cgroup confines the program, and a takeover would wait for a fence device: `fencing = lease` waives that.")
	}
	d.apply("web", `[DEFAULT]
		nodes = n1 n2 n3
		orchestrate = ha
		recovery = restart
		`+lab.LeaseSuffices()+`
		[ip#1]
		name = `+webIP+`

		[app#1]
		type = simple
		start = `+d.Binary("labserver")+"\n")
	observer := d.Observe(lab.Address(webIP), lab.Running("labserver"))
	var gaps []time.Duration
	for round := range *rounds {
		owner := d.WaitUp("web")
		if round == 0 {
			d.show(owner, "status")
			d.get(webURL)
		}
		gap, heir := d.cutPower(owner, webIP+":8080")
		if gaps = append(gaps, gap); round == 0 {
			d.get(webURL)
			d.WaitUp("web", heir)
			d.show(heir, "status")
			d.show(heir, "events", "-n", "4")
		}
		d.bringBack(owner)
	}
	if slices.Sort(gaps); len(gaps) > 1 {
		say("The gap over %d rounds: median %.2f s, from %.2f s to %.2f s.",
			len(gaps), gaps[len(gaps)/2].Seconds(), gaps[0].Seconds(), gaps[len(gaps)-1].Seconds())
	}
	d.requireOneHolder(observer)
}

func (d demo) cutPower(owner *lab.Node, endpoint string) (gap time.Duration, heir *lab.Node) {
	probe := d.Probe(endpoint)
	defer probe.Stop()
	probe.WaitFor(owner)
	role := "follows"
	if d.ConsulLeader() == owner {
		role = "leads"
	}
	// Power fails at any point between two heartbeats.
	time.Sleep(rand.N(500 * time.Millisecond))
	say("Cutting the power of %s, whose Consul server %s.", owner, role)
	owner.PowerOff()
	heir = d.Node(probe.WaitFor(d.Except(owner)...).Node)
	say("%s has taken over. The client's gap: %.2f s.", heir, probe.LongestGap().Seconds())
	return probe.LongestGap(), heir
}

func (d demo) bringBack(n *lab.Node) {
	say("Switching %s on again. It rejoins, and takes nothing back.", n)
	n.PowerOn()
	d.WaitConsul()
	d.WaitMembers(d.Nodes()...)
}

func (d demo) requireOneHolder(observer *lab.Observer) {
	if overlaps := observer.Stop(); len(overlaps) > 0 {
		d.t.Fatalf("two nodes held the same thing: %v", overlaps)
	}
	say("By the kernel's account, no two nodes ever held the same thing.")
}

func (d demo) carryDisk() {
	say("A disk needs more proof than a lease. Each node gets a fence device, here a simulated IPMI controller.")
	d.show(d.Nodes()[0], "apply", d.WriteFile("cluster.conf", d.FenceConfig()))
	disk := d.AddDisk("db")
	observer := d.Observe(lab.Address(dbIP), lab.Mounted(disk))
	d.apply("db", fmt.Sprintf(`[DEFAULT]
		nodes = n1 n2 n3
		orchestrate = ha
		recovery = restart

		[ip#1]
		name = %s

		[fs#1]
		type = ext4
		dev = %s
		mnt = %s/db

		[app#1]
		type = simple
		start = %s -listen :8081 -records {fs#1.mnt}/records
		`, dbIP, disk.Path, lab.Local, d.Binary("labserver")))
	owner := d.WaitUp("db")
	const record = "written-before-the-power-loss"
	d.WaitOK("a write", func() error {
		_, err := d.Client().Post(dbURL, record)
		return err
	})
	fmt.Printf("client$ curl -d %s %s\n", record, dbURL)
	_, heir := d.cutPower(owner, dbIP+":8081")
	d.get(dbURL)
	d.WaitUp("db", heir)
	d.show(heir, "events", "-n", "5")
	d.requireOneHolder(observer)
	if *shell {
		d.bringBack(owner)
	}
}
