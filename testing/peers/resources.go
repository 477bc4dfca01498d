package peers

import "time"

// MonitorInterval is how often Pacemaker checks a resource: what the stock agents advise.
const MonitorInterval = 10 * time.Second

// Agent names one of Pacemaker's resource or fence agents.
type Agent struct{ Class, Provider, Type string }

// Primitive is one of Pacemaker's resources.
type Primitive struct {
	ID     string
	Agent  Agent
	Params map[string]string
	// Monitor is the time between checks, or 0 for none.
	Monitor time.Duration
}

// Group is resources that run together, and start in order.
type Group struct {
	ID      string
	Members []Primitive
}

// Stock is a resource run by an agent of the resource-agents package.
func Stock(id, agent string, params map[string]string) Primitive {
	return Primitive{ID: id, Agent: Agent{"ocf", "heartbeat", agent}, Params: params, Monitor: MonitorInterval}
}

// Address is a floating address on the lab's network.
func Address(id, ip string) Primitive {
	return Stock(id, "IPaddr2", map[string]string{"ip": ip, "cidr_netmask": "24", "nic": "eth0"})
}

// Program is a command that stays in the foreground, run by as quick an agent as a shell script can be.
func Program(id, command string) Primitive {
	return Primitive{ID: id, Agent: Agent{"ocf", "lab", "program"}, Params: map[string]string{"command": command}, Monitor: MonitorInterval}
}

// Promotable is a clone, named after its primitive with -clone, of which one instance is promoted.
type Promotable struct {
	Primitive
	// Follower is the id of a resource that starts where an instance has been promoted.
	Follower string
}
