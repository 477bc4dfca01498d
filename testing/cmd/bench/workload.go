package main

import (
	_ "embed"
	"fmt"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// workload is what a lab runs: so many services, of one program each.
type workload struct {
	services int
	program  string
}

var (
	// oneService and pythonService have a floating address.
	oneService    = workload{1, "labserver"}
	pythonService = workload{1, "python3"}
	// manyServices tell the client when they listen.
	manyServices = workload{100, "labserver"}
)

//go:embed server.py
var pythonServer string

const (
	serviceIP    = "10.77.0.100"
	firstPort    = 8080
	announcePort = 9000
)

var endpoint = fmt.Sprint(serviceIP, ":", firstPort)

// servicePrefix starts the name of every service.
const servicePrefix = "web"

func serviceName(number int) string { return fmt.Sprint(servicePrefix, number) }

func (w workload) hasAddress() bool { return w.services == 1 }

func (w workload) command(l *lab.Lab, number int) string {
	if w == pythonService {
		// The python3 on PATH may be a wrapper, whose start would count.
		return fmt.Sprint("/usr/bin/python3 ", l.WriteFile("server.py", pythonServer), " ", firstPort)
	}
	command := fmt.Sprint(l.Binary(w.program), " -listen :", firstPort+number)
	if !w.hasAddress() {
		command += fmt.Sprint(" -announce ", l.Client().IP, ":", announcePort)
	}
	return command
}

// owners are the nodes that have the whole workload, by the kernel's account.
func (w workload) owners(l *lab.Lab) []*lab.Node {
	if w == databaseLayout.workload {
		return l.Holders(database.Primary)
	}
	return l.Holders(lab.Claim{HeldBy: func(n *lab.Node) bool {
		return len(n.Processes(w.program)) == w.services && (!w.hasAddress() || n.HasAddress(serviceIP))
	}})
}
