package server

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-ha/holdfast/core/api/access"
	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

const (
	reader   = access.Reader
	operator = access.Operator
	onCall   = access.OnCall
	root     = access.Root
)

// row is a request, and the least role that may make it. The request's type names the call.
type row struct {
	least   access.Role
	request proto.Message
}

func act(verb agentv1.Verb) proto.Message           { return &agentv1.ActRequest{Verb: verb} }
func actOnNode(verb agentv1.NodeVerb) proto.Message { return &agentv1.ActOnNodeRequest{Verb: verb} }

var rows = []row{
	{reader, &agentv1.StatusRequest{}},
	{reader, &agentv1.ExplainRequest{}},
	{reader, &agentv1.EventsRequest{}},
	{reader, &agentv1.GetTimelineRequest{}},
	{reader, &agentv1.SimulateRequest{Act: &agentv1.ActRequest{Verb: agentv1.Verb_VERB_STOP}}},
	{reader, &agentv1.GetScheduleRequest{}},
	{reader, &agentv1.ListOperationsRequest{}},
	{reader, &agentv1.ListNodesRequest{}},
	{reader, &agentv1.ListDriversRequest{}},
	{reader, &agentv1.ShowDriverRequest{}},
	{reader, &agentv1.SimulateRequest{Fail: []string{"n1"}, Drain: []string{"n2"}}},
	{operator, &agentv1.SimulateRequest{Save: true}},
	{operator, &agentv1.SimulateRequest{Apply: []*agentv1.File{{Name: "web.conf"}}}},
	{operator, &agentv1.LogsRequest{}},
	{operator, &agentv1.DoctorRequest{}},
	{operator, &agentv1.GetConfigRequest{}},
	{operator, &agentv1.GetHistoryRequest{}},
	{operator, &agentv1.ApplyRequest{}},
	{operator, &agentv1.AwaitAppliedRequest{}},
	{onCall, &agentv1.ApplyRequest{Adopt: true}},

	{operator, act(agentv1.Verb_VERB_START)},
	{operator, act(agentv1.Verb_VERB_STOP)},
	{operator, act(agentv1.Verb_VERB_RESTART)},
	{operator, act(agentv1.Verb_VERB_SWITCH)},
	{operator, act(agentv1.Verb_VERB_GIVEBACK)},
	{operator, act(agentv1.Verb_VERB_FREEZE)},
	{operator, act(agentv1.Verb_VERB_THAW)},
	{operator, act(agentv1.Verb_VERB_CLEAR)},
	{operator, act(agentv1.Verb_VERB_ABORT)},
	{operator, act(agentv1.Verb_VERB_RELOAD)},
	{root, act(agentv1.Verb_VERB_UNSPECIFIED)},
	{root, act(agentv1.Verb_VERB_DELETE)},
	{onCall, act(agentv1.Verb_VERB_PROVISION)},
	{root, act(agentv1.Verb_VERB_UNPROVISION)},
	{root, act(agentv1.Verb_VERB_PURGE)},
	{onCall, act(agentv1.Verb_VERB_RUN)},
	{onCall, act(agentv1.Verb_VERB_SYNC)},
	{onCall, act(agentv1.Verb_VERB_SNAPSHOT)},
	{operator, act(agentv1.Verb_VERB_COMPLIANCE_CHECK)},
	{onCall, act(agentv1.Verb_VERB_COMPLIANCE_FIX)},
	{onCall, &agentv1.ActRequest{Verb: agentv1.Verb_VERB_START, Adopt: true}},
	{onCall, &agentv1.ActRequest{Verb: agentv1.Verb_VERB_SWITCH, AcceptDataLoss: true}},
	{onCall, &agentv1.ActRequest{Verb: agentv1.Verb_VERB_CLEAR, AssumeStopped: true}},

	{operator, actOnNode(agentv1.NodeVerb_NODE_VERB_FREEZE)},
	{operator, actOnNode(agentv1.NodeVerb_NODE_VERB_THAW)},
	{operator, actOnNode(agentv1.NodeVerb_NODE_VERB_DRAIN)},
	{operator, actOnNode(agentv1.NodeVerb_NODE_VERB_UNDRAIN)},
	{operator, actOnNode(agentv1.NodeVerb_NODE_VERB_FREEZE_CLUSTER)},
	{operator, actOnNode(agentv1.NodeVerb_NODE_VERB_THAW_CLUSTER)},
	{root, actOnNode(agentv1.NodeVerb_NODE_VERB_UNSPECIFIED)},
	{onCall, actOnNode(agentv1.NodeVerb_NODE_VERB_CONFIRM_DOWN)},
	{onCall, actOnNode(agentv1.NodeVerb_NODE_VERB_FENCE)},

	{operator, &agentv1.ListSecretsRequest{}},
	{operator, &agentv1.GetSecretRequest{ConfigMap: true}},
	{root, &agentv1.GetSecretRequest{}},
	{root, &agentv1.SetSecretRequest{}},
	{root, &agentv1.SetSecretRequest{ConfigMap: true}},
	{root, &agentv1.DeleteSecretRequest{}},

	{root, &agentv1.InitStoreRequest{}},
	{operator, &agentv1.ListSnapshotsRequest{}},
	{operator, &agentv1.GetSnapshotConfigRequest{}},
	{root, &agentv1.AllowNodeRequest{}},
	{root, &agentv1.LabelNodeRequest{}},
	{operator, &agentv1.TestFenceRequest{}},
	{onCall, &agentv1.RestartAgentRequest{}},
	{onCall, &agentv1.RecoverRequest{}},
	{root, &membershipv1.IntroduceRequest{}},
	{root, &membershipv1.RevokeNodeRequest{}},
	{root, &membershipv1.RemoveNodeRequest{}},
	{operator, &membershipv1.ExportAllowListRequest{}},
	{root, &membershipv1.LoadAllowListRequest{}},
	{operator, &membershipv1.DescribeConsulRequest{}},
	{onCall, &membershipv1.RepairConsulRequest{}},
	{root, &membershipv1.BackupRequest{}},
	{root, &membershipv1.RestoreRequest{}},

	{reader, &accessv1.GetCallerRequest{}},
	{reader, &accessv1.GetAuthorityRequest{}},
	{root, &accessv1.CreateTokenRequest{}},
	{operator, &accessv1.ListTokensRequest{}},
	{root, &accessv1.RevokeTokenRequest{}},
}

// methodOf relies on the rule of buf's linter that a call's request is named after it.
func methodOf(request proto.Message) string {
	message := request.ProtoReflect().Descriptor()
	services := message.ParentFile().Services()
	for i := range services.Len() {
		name := message.Name()[:len(message.Name())-len("Request")]
		if services.Get(i).Methods().ByName(name) != nil {
			return fmt.Sprintf("/%s/%s", services.Get(i).FullName(), name)
		}
	}
	return ""
}

func requireLeast(t *testing.T, conns map[access.Role]*grpc.ClientConn, rows []row) {
	for _, r := range rows {
		for role, conn := range conns {
			answer := invoke(t, conn, methodOf(r.request), r.request)
			what := fmt.Sprintf("%T{%v} as %s: %s", r.request, r.request, role, answer)
			assert.Equal(t, role < r.least, answer.Code() == codes.PermissionDenied, what)
			assert.NotContains(t, []codes.Code{codes.Unimplemented, codes.Unavailable, codes.ResourceExhausted}, answer.Code(), what)
		}
	}
}

func TestEachCallIsOpenToItsRoleAndThoseAboveIt(t *testing.T) {
	requireLeast(t, connectAll(t, absentAgent{}), rows)
}

func TestEveryCallAndVerbHasARow(t *testing.T) {
	methods, verbs := map[string]bool{}, map[protoreflect.FullName]bool{}
	var enums []protoreflect.EnumDescriptor
	for _, r := range rows {
		methods[methodOf(r.request)] = true
		message := r.request.ProtoReflect()
		if field := message.Descriptor().Fields().ByName("verb"); field != nil {
			verbs[field.Enum().Values().ByNumber(message.Get(field).Enum()).FullName()] = true
			enums = append(enums, field.Enum())
		}
	}
	server := grpc.NewServer()
	defer server.Stop()
	new(api).register(server)
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			assert.True(t, methods["/"+service+"/"+method.Name], "%s has no row", method.Name)
		}
	}
	for _, enum := range enums {
		for i := range enum.Values().Len() {
			assert.True(t, verbs[enum.Values().Get(i).FullName()], "%s has no row", enum.Values().Get(i).Name())
		}
	}
}
