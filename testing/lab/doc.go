// Package lab runs a cluster on one machine. Each node has its own namespaces
// and cgroups, a real Consul agent and the real holdfast binaries.
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
//	func TestFailover(t *testing.T) {
//		l := lab.New(t, lab.Config{})
//		l.Observe(lab.Address("10.77.0.100"), lab.Running("labserver"))
//		l.Apply("web", `
//			[DEFAULT]
//			nodes = n1 n2 n3
//			orchestrate = ha
//			[ip#1]
//			name = 10.77.0.100
//			[app#1]
//			type = simple
//			start = `+l.Binary("labserver"))
//		owner := l.WaitUp("web")
//		probe := l.Probe("10.77.0.100:8080")
//		probe.WaitFor(owner)
//		owner.PowerOff()
//		probe.WaitFor(l.WaitUp("web", l.Except(owner)...))
//		t.Log(probe.LongestGap())
//	}
//
// Methods return no errors of the lab's own: those end the test through [T].
// Programs get a T from [Program].
//
// Every lab has a network to itself, 10.77.0.0/24 and fd77::/64 with no route
// out, so labs can run in parallel with the same addresses. Node nK has host
// number K on eth0, the client has 250, and 100 to 199 are free for services.
//
// Nodes share the machine's files, except for /run and /dev/shm, which are empty
// at each boot, and [Local]. Without root there are no disks, and no cgroups
// unless the caller's own is delegated.
package lab
