package placement

import (
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// named also stands for a service that has been removed.
func (s *scenario) named(path string) *Service {
	require.Contains(s.t, s.applied, spec.Path(path))
	if svc := s.service(spec.Path(path)); svc != nil {
		return svc
	}
	return &Service{Path: spec.Path(path)}
}

// arrange runs a command that changes the state.
func (s *scenario) arrange(command string, args []string) {
	switch command {
	case "node":
		for key, value := range options(args[1:]) {
			s.setNode(s.node(args[0]), key, value)
		}
	case "probe":
		for _, node := range list(args[1]) {
			*s.node(node).Probe(args[0]) = Probe{Name: args[0], State: cluster.ProbeState(args[2]), Reason: "no carrier"}
		}
	case "consul":
		s.Consul = &Consul{Managed: args[0] == "managed"}
		for _, word := range args[1:] {
			node, down := strings.CutSuffix(word, "=down")
			s.Consul.Servers = append(s.Consul.Servers, ConsulServer{Node: strings.TrimPrefix(node, "-"), Down: down})
		}
	case "compare-probes":
		s.settleProbes(nil)
	case "evict":
		s.evict(s.node(args[0]), spec.ProofLease)
	case "prove":
		s.prove(s.eviction(args[0], 1), spec.Proof(args[1]))
	case "fence-error":
		s.eviction(args[0], 1).FenceError = strings.Join(args[1:], " ")
	case "rejoin":
		s.rejoin(s.node(args[0]))
	case "clean-up":
		for _, svc := range s.world.Services {
			s.cleanUp(svc, s.node(args[0]))
		}
	case "apply":
		path := pathOf(args[0])
		s.applied[path], s.named(string(path)).Policy = args[0], s.policy(path, args[0])
	default:
		s.arrangeService(s.named(args[0]), command, args[1:])
	}
}

func (s *scenario) arrangeService(svc *Service, command string, args []string) {
	switch command {
	case "running":
		for _, node := range args {
			svc.run(s.hold(svc, node))
		}
	case "holding":
		s.hold(svc, args[0])
	case "release":
		svc.release(s.slotOn(svc, s.node(args[0])).Number, cluster.ReleaseCause(args[1]))
	case "give-up":
		svc.giveUp(s.slotOn(svc, s.node(args[0])))
	case "report":
		for _, node := range s.Nodes {
			for key, value := range options(args[1:]) {
				if args[0] == "*" || args[0] == node.Name {
					s.setReport(svc, node.Name, key, value)
				}
			}
		}
	case "copy":
		for _, node := range list(args[0]) {
			s.setCopy(svc, node, options(args[1:]))
		}
	case "read":
		for _, node := range args {
			svc.edit(node).CopiesAfter = s.Ended(svc)
		}
	case "stop":
		svc.Intent.Stopped = true
	case "delete":
		svc.Intent.Deleting = true
	case "freeze":
		svc.Intent.Frozen = true
	case "thaw":
		svc.Intent.Frozen = false
		svc.Intent.Probe++
	case "clear":
		svc.clear()
	case "unreadable":
		svc.Policy, svc.Unreadable = nil, "line 3: unknown keyword"
	case "start", "switch", "giveback", "restart":
		given := options(args)
		_, force := given["force-affinity"]
		_, adopt := given["adopt"]
		_, accept := given["accept-data-loss"]
		s.request(svc, cluster.Request{
			Kind: cluster.RequestKind(command), To: given["to"], ForceAffinity: force, Adopt: adopt, AcceptDataLoss: accept,
		})
	default:
		s.t.Fatalf("unknown command %q", command)
	}
}

func (s *scenario) number(text string) float64 {
	number, err := strconv.ParseFloat(text, 64)
	require.NoError(s.t, err)
	return number
}

func (s *scenario) setNode(node *Node, key, value string) {
	switch key {
	case "state":
		node.State = cluster.MemberState(value)
	case "frozen":
		node.Frozen = true
	case "drained":
		node.Drained = true
	case "thawed":
		node.Frozen, node.Drained = false, false
	case "witness":
		node.Witness = true
	case "newcomer":
		node.Newcomer = value != "false"
	case "device":
		node.HasFenceDevice = true
	case "fabric":
		node.HasFabricDevice = true
	case "partner":
		node.Partner = cluster.Partner{Node: value, Epoch: 1, Ready: node.Partner.Ready}
	case "ready":
		node.Partner.Ready = true
	case "watchdog":
		node.Watchdog = cluster.Duration(10 * time.Second)
	case "env":
		node.Env = value
	case "allow-envs":
		node.AllowEnvs = list(value)
	case "load":
		node.Load.Average15 = s.number(value)
	case "memory":
		node.Load.MemoryFree = int(s.number(value))
	case "swap":
		node.Load.SwapFree = int(s.number(value))
	case "label":
		name, value, _ := strings.Cut(value, "=")
		s.labels[node.Name] = map[string]string{name: value}
		for path, section := range s.applied {
			s.named(string(path)).Policy = s.policy(path, section)
		}
	default:
		s.t.Fatalf("unknown node option %q", key)
	}
}

func (s *scenario) setReport(svc *Service, node, key, value string) {
	report := svc.edit(node)
	switch key {
	case "missing":
		delete(svc.Instances, node)
	case "probed":
		report.Probe = svc.Intent.Probe
	case "unprobed":
		report.Probe = 0
	case "phase":
		report.Phase = cluster.Phase(value)
	case "avail":
		report.Avail = spec.Status(value)
	case "error":
		report.Error = value
	case "unfit":
		report.Unfit = value
	case "unrecovered":
		report.Unrecovered = true
	case "doubt":
		report.Obstacle, report.Doubtful = value, value != ""
	case "obstacle":
		report.Obstacle = value
	case "claim":
		report.Claims = []sdk.Claim{sdk.Claim(value)}
	case "proof":
		report.Proof = spec.Proof(value)
	case "booted":
		report.FreshBoot = value != "false"
	case "failure":
		svc.noteFailure(node, value == "final")
	case "expired":
		report.Failures = nil
	case "handled":
		report.Handled = cluster.Outcome{Request: svc.Intent.Request.ID, Error: value}
	default:
		s.t.Fatalf("unknown report option %q", key)
	}
}

// setCopy reports a node's copy of sync#1. Its versions are those of the latest owner.
func (s *scenario) setCopy(svc *Service, node string, given map[string]string) {
	c := sdk.Copy{State: sdk.CopyWhole, Mirror: true, ToNodes: true, ToDRP: true}
	owner := sdk.Version{Token: uint64(s.token)}
	for key, value := range given {
		switch key {
		case "blank", "partial", "unreadable":
			c.State, c.Detail = sdk.CopyState(key), value
		case "sync":
			c.Version = owner
			c.Version.Position = uint64(s.number(value))
		case "foreign":
			c.Version = sdk.Version{Cluster: "another", Token: uint64(s.number(value))}
		case "files":
			c.Digest = value
		case "ahead":
			c.Ahead = owner
		case "shared":
			c.Shared, c.ToNodes = true, false
		case "backup":
			c.Mirror = false
		default:
			s.t.Fatalf("unknown copy option %q", key)
		}
	}
	svc.edit(node).Copies = cluster.Copies{{Resource: "sync#1", Copy: c}}
}
