package access

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

const thisCommand = "this command"

// Call is one call of the API, whatever its request says.
type Call struct {
	// Role is the least that may make it.
	Role Role
	// ReadOnly calls change nothing. They are counted apart, so that no flood of them holds a command up.
	ReadOnly bool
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
		agentv1.AgentService_Act_FullMethodName:            {Role: Operator},
		agentv1.AgentService_ActOnNode_FullMethodName:      {Role: Operator},
	}
	operatorVerbs = map[agentv1.Verb]bool{
		agentv1.Verb_VERB_START: true, agentv1.Verb_VERB_STOP: true, agentv1.Verb_VERB_RESTART: true,
		agentv1.Verb_VERB_SWITCH: true, agentv1.Verb_VERB_GIVEBACK: true, agentv1.Verb_VERB_FREEZE: true,
		agentv1.Verb_VERB_THAW: true, agentv1.Verb_VERB_CLEAR: true, agentv1.Verb_VERB_ABORT: true,
		agentv1.Verb_VERB_RELOAD: true,
	}
	operatorNodeVerbs = map[agentv1.NodeVerb]bool{
		agentv1.NodeVerb_NODE_VERB_FREEZE: true, agentv1.NodeVerb_NODE_VERB_THAW: true, agentv1.NodeVerb_NODE_VERB_DRAIN: true,
		agentv1.NodeVerb_NODE_VERB_UNDRAIN:        true,
		agentv1.NodeVerb_NODE_VERB_FREEZE_CLUSTER: true, agentv1.NodeVerb_NODE_VERB_THAW_CLUSTER: true,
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
		switch {
		case !operatorVerbs[r.GetVerb()]:
			return Need{Role: Root, For: thisCommand}
		case r.GetAssumeStopped():
			return Need{Role: Root, For: "--assume-stopped"}
		case r.GetAcceptDataLoss():
			return Need{Role: Root, For: "--accept-data-loss"}
		case r.GetAdopt():
			return Need{Role: Root, For: "--adopt"}
		}
	case *agentv1.ActOnNodeRequest:
		if !operatorNodeVerbs[r.GetVerb()] {
			return Need{Role: Root, For: thisCommand}
		}
	case *agentv1.GetSecretRequest:
		if !r.GetConfigMap() {
			return Need{Role: Root, For: thisCommand}
		}
	case *agentv1.ApplyRequest:
		if r.GetAdopt() {
			return Need{Role: Root, For: "--adopt"}
		}
	case *agentv1.SimulateRequest:
		if r.GetSave() || len(r.GetApply()) > 0 {
			return Need{Role: Operator, For: "a simulation that reads service files"}
		}
	}
	return Need{}
}
