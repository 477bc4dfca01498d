package sdk

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

func convertAll[From, To any](from []From, convert func(From) To) []To {
	var to []To
	for _, element := range from {
		to = append(to, convert(element))
	}
	return to
}

// wireText mends text that may come from a command's output, since one byte that
// is not UTF-8 would fail the whole call.
func wireText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func resourceToProto(r Resource) *driverv1.Resource {
	return &driverv1.Resource{
		Service: r.Service, ServiceId: r.ServiceID, Id: r.ID, Type: r.Type, Node: r.Node,
		Keywords: r.Keywords, Container: r.Container, Started: r.Started, Standby: r.Standby, Unfenced: r.Unfenced,
		Siblings: convertAll(r.Siblings, resourceToProto), Topology: topologyToProto(r.Topology),
		Places: &driverv1.Places{
			RunDir: r.Places.RunDir, SharedRunDir: r.Places.SharedRunDir, StateDir: r.Places.StateDir,
			LogFile: r.Places.LogFile, ProcessGroup: r.Places.ProcessGroup,
		},
	}
}

func resourceFromProto(m *driverv1.Resource) Resource {
	places := m.GetPlaces()
	return Resource{
		Service: m.GetService(), ServiceID: m.GetServiceId(), ID: m.GetId(), Type: m.GetType(), Node: m.GetNode(),
		Keywords: m.GetKeywords(), Container: m.GetContainer(), Started: m.GetStarted(), Standby: m.GetStandby(),
		Siblings: unpackSiblings(m), Unfenced: m.GetUnfenced(), Topology: topologyFromProto(m.GetTopology()),
		Places: Places{
			RunDir: places.GetRunDir(), SharedRunDir: places.GetSharedRunDir(), StateDir: places.GetStateDir(),
			LogFile: places.GetLogFile(), ProcessGroup: places.GetProcessGroup(),
		},
	}
}

func grantToProto(g Grant) *driverv1.Grant {
	return &driverv1.Grant{
		FencingToken: g.FencingToken, LeaseDeadline: int64(g.LeaseDeadline), Handover: g.Handover, Adopt: g.Adopt,
		Cluster: g.Cluster, Last: string(g.Last), Note: g.Note, AcceptDataLoss: g.AcceptDataLoss,
	}
}

func grantFromProto(m *driverv1.Grant) Grant {
	return Grant{
		FencingToken: m.GetFencingToken(), LeaseDeadline: boottime.Time(m.GetLeaseDeadline()), Handover: m.GetHandover(), Adopt: m.GetAdopt(),
		Cluster: m.GetCluster(), Last: LastRun(m.GetLast()), Note: m.GetNote(), AcceptDataLoss: m.GetAcceptDataLoss(),
	}
}

func descriptionToProto(d Description) *driverv1.DescribeResponse {
	return &driverv1.DescribeResponse{Name: d.Name, Version: d.Version, Help: d.Help, Types: convertAll(d.Types, typeToProto)}
}

func descriptionFromProto(m *driverv1.DescribeResponse) Description {
	return Description{Name: m.GetName(), Version: m.GetVersion(), Help: m.GetHelp(), Types: convertAll(m.GetTypes(), typeFromProto)}
}

func typeToProto(t Type) *driverv1.ResourceType {
	return &driverv1.ResourceType{
		Group: t.Group, Name: t.Name, Aliases: t.Aliases, IsDefault: t.Default, Stage: string(t.Stage),
		Help: t.Help, Keywords: convertAll(t.Keywords, keywordToProto), Encapsulates: t.Encapsulates, Encapsulable: t.Encapsulable,
		Copies: t.Copies,
	}
}

func typeFromProto(m *driverv1.ResourceType) Type {
	return Type{
		Group: m.GetGroup(), Name: m.GetName(), Aliases: m.GetAliases(), Default: m.GetIsDefault(), Stage: Stage(m.GetStage()),
		Help: m.GetHelp(), Keywords: convertAll(m.GetKeywords(), keywordFromProto),
		Encapsulates: m.GetEncapsulates(), Encapsulable: m.GetEncapsulable(), Copies: m.GetCopies(),
	}
}

func keywordToProto(k keyword.Keyword) *driverv1.Keyword {
	return &driverv1.Keyword{
		Name: k.Name, Aliases: k.Aliases, Kind: string(k.Kind), Default: k.Default, Required: k.Required,
		Candidates: k.Candidates, Live: k.Live, Help: k.Help, Example: k.Example,
	}
}

func keywordFromProto(m *driverv1.Keyword) keyword.Keyword {
	return keyword.Keyword{
		Name: m.GetName(), Aliases: m.GetAliases(), Kind: keyword.Kind(m.GetKind()), Default: m.GetDefault(), Required: m.GetRequired(),
		Candidates: m.GetCandidates(), Live: m.GetLive(), Help: m.GetHelp(), Example: m.GetExample(),
	}
}

func validationToProto(v Validation) *driverv1.ValidateResponse {
	return &driverv1.ValidateResponse{
		Problems: convertAll(v.Problems, func(p Problem) *driverv1.Problem {
			return &driverv1.Problem{Keyword: p.Keyword, Message: wireText(p.Message), Warning: p.Warning}
		}),
		Claims: convertAll(v.Claims, func(c Claim) string { return string(c) }),
		Cuts: convertAll(v.Cuts, func(c Cut) *driverv1.Cut {
			if c.Address.IsValid() {
				return &driverv1.Cut{Target: &driverv1.Cut_Address{Address: c.Address.String()}}
			}
			return &driverv1.Cut{Target: &driverv1.Cut_ProcessGroup{ProcessGroup: c.ProcessGroup}}
		}),
		Contained:       v.Contained,
		Reserves:        v.Reserves,
		Replication:     string(v.Replication),
		OrderKey:        v.OrderKey,
		DataDir:         v.DataDir,
		StartProvisions: v.StartProvisions,
		Devices:         v.Devices,
		Destroys:        v.Destroys,
		Overwrites:      v.Overwrites,
		DataPaths:       v.DataPaths,
		OnlyReads:       v.OnlyReads,
	}
}

func validationFromProto(m *driverv1.ValidateResponse) (Validation, error) {
	v := Validation{
		Problems: convertAll(m.GetProblems(), func(p *driverv1.Problem) Problem {
			return Problem{Keyword: p.GetKeyword(), Message: p.GetMessage(), Warning: p.GetWarning()}
		}),
		Claims:          convertAll(m.GetClaims(), func(c string) Claim { return Claim(c) }),
		Contained:       m.GetContained(),
		Reserves:        m.GetReserves(),
		Replication:     Replication(m.GetReplication()),
		OrderKey:        m.GetOrderKey(),
		DataDir:         m.GetDataDir(),
		StartProvisions: m.GetStartProvisions(),
		Devices:         m.GetDevices(),
		Destroys:        m.GetDestroys(),
		Overwrites:      m.GetOverwrites(),
		DataPaths:       m.GetDataPaths(),
		OnlyReads:       m.GetOnlyReads(),
	}
	if !slices.Contains([]Replication{"", Synchronous, Strict, Asynchronous, Scored}, v.Replication) {
		return Validation{}, fmt.Errorf("the driver named the unknown replication %q", v.Replication)
	}
	for _, cut := range m.GetCuts() {
		if group := cut.GetProcessGroup(); group != "" {
			v.Cuts = append(v.Cuts, Cut{ProcessGroup: group})
			continue
		}
		addr, err := netip.ParseAddr(cut.GetAddress())
		if err != nil {
			return Validation{}, fmt.Errorf("the driver named a cut that the guard cannot make: %w", err)
		}
		v.Cuts = append(v.Cuts, Cut{Address: addr})
	}
	return v, nil
}
