package access

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

const thisCommand = "this command"

// Call is one call of the API, whatever its request says.
type Call struct {
	// Role is the least that may make it.
	Role Role
	// ReadOnly calls change nothing. They are counted apart, so that no flood of them holds a command up.
	ReadOnly bool
	// RunsPrograms is for calls that start restic or a fence agent. Few of one user's run at once.
	RunsPrograms bool
}

// A call or a verb that is not listed needs root.
var (
	calls = map[string]Call{
		agentv1.AgentService_Status_FullMethodName:         {Role: Reader, ReadOnly: true},
		agentv1.AgentService_Explain_FullMethodName:        {Role: Reader, ReadOnly: true},
		agentv1.AgentService_Simulate_FullMethodName:       {Role: Reader, ReadOnly: true},
		agentv1.AgentService_Events_FullMethodName:         {Role: Reader, ReadOnly: true},
		agentv1.AgentService_GetTimeline_FullMethodName:    {Role: Reader, ReadOnly: true},
		agentv1.AgentService_ListNodes_FullMethodName:      {Role: Reader, ReadOnly: true},
		agentv1.AgentService_ListDrivers_FullMethodName:    {Role: Reader, ReadOnly: true},
		agentv1.AgentService_ShowDriver_FullMethodName:     {Role: Reader, ReadOnly: true},
		agentv1.AgentService_GetSchedule_FullMethodName:    {Role: Reader, ReadOnly: true},
		agentv1.AgentService_ListOperations_FullMethodName: {Role: Reader, ReadOnly: true},
		agentv1.AgentService_GetHistory_FullMethodName:     {Role: Operator, ReadOnly: true},
		agentv1.AgentService_Doctor_FullMethodName:         {Role: Operator, ReadOnly: true},
		agentv1.AgentService_Logs_FullMethodName:           {Role: Operator, ReadOnly: true},
		agentv1.AgentService_GetConfig_FullMethodName:      {Role: Operator, ReadOnly: true},
		agentv1.AgentService_ListSecrets_FullMethodName:    {Role: Operator, ReadOnly: true},
		agentv1.AgentService_GetSecret_FullMethodName:      {Role: Operator, ReadOnly: true},
		agentv1.AgentService_Apply_FullMethodName:          {Role: Operator},
		agentv1.AgentService_AwaitApplied_FullMethodName:   {Role: Operator},
		agentv1.AgentService_Act_FullMethodName:            {Role: Operator},
		agentv1.AgentService_ActOnNode_FullMethodName:      {Role: Operator},

		agentv1.AgentService_ListSnapshots_FullMethodName:     {Role: Operator, ReadOnly: true, RunsPrograms: true},
		agentv1.AgentService_GetSnapshotConfig_FullMethodName: {Role: Operator, ReadOnly: true, RunsPrograms: true},
		agentv1.AgentService_TestFence_FullMethodName:         {Role: Operator, ReadOnly: true, RunsPrograms: true},
		agentv1.AgentService_RestartAgent_FullMethodName:      {Role: OnCall},
		agentv1.AgentService_Recover_FullMethodName:           {Role: OnCall},

		membershipv1.MembershipService_DescribeConsul_FullMethodName:  {Role: Operator, ReadOnly: true},
		membershipv1.MembershipService_ExportAllowList_FullMethodName: {Role: Operator, ReadOnly: true},
		membershipv1.MembershipService_RepairConsul_FullMethodName:    {Role: OnCall},
		membershipv1.MembershipService_Introduce_FullMethodName:       {Role: Root, ReadOnly: true},

		accessv1.AccessService_GetCaller_FullMethodName:    {Role: Reader, ReadOnly: true},
		accessv1.AccessService_GetAuthority_FullMethodName: {Role: Reader, ReadOnly: true},
		accessv1.AccessService_ListTokens_FullMethodName:   {Role: Operator, ReadOnly: true},
	}
	verbs = map[agentv1.Verb]Role{
		agentv1.Verb_VERB_START: Operator, agentv1.Verb_VERB_STOP: Operator, agentv1.Verb_VERB_RESTART: Operator,
		agentv1.Verb_VERB_SWITCH: Operator, agentv1.Verb_VERB_GIVEBACK: Operator, agentv1.Verb_VERB_FREEZE: Operator,
		agentv1.Verb_VERB_THAW: Operator, agentv1.Verb_VERB_CLEAR: Operator, agentv1.Verb_VERB_ABORT: Operator,
		agentv1.Verb_VERB_RELOAD: Operator, agentv1.Verb_VERB_COMPLIANCE_CHECK: Operator,
		agentv1.Verb_VERB_COMPLIANCE_FIX: OnCall, agentv1.Verb_VERB_PROVISION: OnCall, agentv1.Verb_VERB_RUN: OnCall,
		agentv1.Verb_VERB_SYNC: OnCall, agentv1.Verb_VERB_SNAPSHOT: OnCall,
	}
	nodeVerbs = map[agentv1.NodeVerb]Role{
		agentv1.NodeVerb_NODE_VERB_FREEZE: Operator, agentv1.NodeVerb_NODE_VERB_THAW: Operator,
		agentv1.NodeVerb_NODE_VERB_DRAIN: Operator, agentv1.NodeVerb_NODE_VERB_UNDRAIN: Operator,
		agentv1.NodeVerb_NODE_VERB_FREEZE_CLUSTER: Operator, agentv1.NodeVerb_NODE_VERB_THAW_CLUSTER: Operator,
		agentv1.NodeVerb_NODE_VERB_CONFIRM_DOWN: OnCall, agentv1.NodeVerb_NODE_VERB_FENCE: OnCall,
	}
)

// CallOf looks a call up by its full gRPC name.
func CallOf(method string) Call {
	if call, listed := calls[method]; listed {
		return call
	}
	return Call{Role: Root}
}

// Need is what it takes to make the call at all.
func (c Call) Need() Need { return Need{Role: c.Role, For: thisCommand} }

// ToAsk is what a request's verb and options need beyond its call. Files are judged by [ToReplace].
func ToAsk(request proto.Message) Need {
	switch r := request.(type) {
	case *agentv1.ActRequest:
		switch role := cmp.Or(verbs[r.GetVerb()], Root); {
		case role >= OnCall:
			return Need{Role: role, For: thisCommand}
		case r.GetAssumeStopped():
			return Need{Role: OnCall, For: "--assume-stopped"}
		case r.GetAcceptDataLoss():
			return Need{Role: OnCall, For: "--accept-data-loss"}
		case r.GetAdopt():
			return Need{Role: OnCall, For: "--adopt"}
		default:
			return Need{Role: role, For: thisCommand}
		}
	case *agentv1.ActOnNodeRequest:
		return Need{Role: cmp.Or(nodeVerbs[r.GetVerb()], Root), For: thisCommand}
	case *agentv1.GetSecretRequest:
		if !r.GetConfigMap() {
			return Need{Role: Root, For: thisCommand}
		}
	case *agentv1.ApplyRequest:
		if r.GetAdopt() {
			return Need{Role: OnCall, For: "--adopt"}
		}
	case *agentv1.SimulateRequest:
		if r.GetSave() || len(r.GetApply()) > 0 {
			return Need{Role: Operator, For: "a simulation that reads service files"}
		}
	}
	return Need{}
}
