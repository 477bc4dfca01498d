package server

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func selecting(terms ...string) proto.Message {
	return &agentv1.StatusRequest{Selector: &agentv1.Selector{Terms: terms}}
}

func TestARequestPastALimitOfSizeIsRefusedBeforeTheAgentSeesIt(t *testing.T) {
	conns := connectAll(t, absentAgent{})
	names, files := make([]string, 10_000), make([]*agentv1.File, 10_000)
	for i := range names {
		names[i] = fmt.Sprintf("some-namespace/svc/some-service-%d", i)
		files[i] = &agentv1.File{Name: names[i] + ".conf", Text: make([]byte, 500)}
	}
	many := func(text string, count int) []string { return slices.Repeat([]string{text}, count) }
	for i, c := range []struct {
		row
		answer string
	}{
		{row{reader, selecting(names...)}, errReached.Error()},
		{row{reader, selecting(many("*", 100)...)}, errReached.Error()},
		{row{operator, &agentv1.ApplyRequest{Files: files}}, errReached.Error()},
		{row{root, &agentv1.ApplyRequest{Files: []*agentv1.File{{Text: make([]byte, 9<<20)}}}}, errReached.Error()},

		{row{reader, selecting(many("*", 101)...)}, "more than 100 patterns"},
		{row{root, selecting(strings.Repeat("*,", 50_000))}, "more than 100 patterns"},
		{row{reader, selecting(strings.Repeat("a,", 50_000))}, "more than 50000 names"},
		{row{reader, selecting(strings.Repeat("*a", 128))}, "longer than 255 bytes"},
		{row{reader, &agentv1.GetScheduleRequest{Selector: &agentv1.Selector{Terms: many("?", 101)}}}, "more than 100 patterns"},
		{row{reader, &agentv1.ExplainRequest{Service: strings.Repeat("a", 4097)}}, "longer than 4096 bytes"},
		{row{reader, &agentv1.SimulateRequest{Fail: many("n1", 1025)}}, `more than 1024 entries in "fail"`},
		{
			row{operator, &agentv1.ActRequest{Verb: agentv1.Verb_VERB_STOP, Resources: many("*", 51), Tags: many("a", 50)}},
			"more than 100 resources",
		},
		{row{operator, &agentv1.ApplyRequest{Files: slices.Repeat([]*agentv1.File{{}}, 50_001)}}, `more than 50000 entries in "files"`},
		{row{reader, &agentv1.ExplainRequest{Service: strings.Repeat("a", 1<<20)}}, "larger than max"},
		{row{operator, &agentv1.ApplyRequest{Files: []*agentv1.File{{Text: make([]byte, 8<<20)}}}}, "larger than max"},
	} {
		assert.Contains(t, invoke(t, conns[c.least], methodOf(c.request), c.request).Message(), c.answer, "case %d", i)
	}
}

// waitingAgent keeps each status waiting.
type waitingAgent struct {
	absentAgent
	waiting chan struct{}
}

func (a waitingAgent) Changed() <-chan struct{} {
	a.waiting <- struct{}{}
	return nil
}

func (a waitingAgent) State(ctx context.Context) (State, error) {
	if ticketOf(ctx).quota == callerOf(ctx).user.reads {
		<-ctx.Done()
	}
	return State{}, errReached
}

func TestAFloodOfReadsLocksNoCommandOut(t *testing.T) {
	agent := waitingAgent{waiting: make(chan struct{}, 64)}
	conns := connectAll(t, agent)
	flood, end := context.WithCancel(t.Context())
	defer end()
	for range 64 {
		_, err := agentv1.NewAgentServiceClient(conns[operator]).Status(flood, &agentv1.StatusRequest{Follow: true})
		require.NoError(t, err)
		<-agent.waiting
	}
	show := &agentv1.ShowDriverRequest{Name: "ip"}
	refusal := invoke(t, conns[operator], methodOf(show), show)
	assert.Equal(t, codes.ResourceExhausted, refusal.Code())
	assert.Contains(t, refusal.Message(), "tester has 64 calls under way")

	stop := &agentv1.ActRequest{Verb: agentv1.Verb_VERB_STOP, Selector: &agentv1.Selector{Terms: []string{"web"}}}
	assert.Equal(t, errReached.Error(), invoke(t, conns[root], methodOf(stop), stop).Message())
	assert.Equal(t, errReached.Error(), invoke(t, conns[operator], methodOf(stop), stop).Message())
	assert.Contains(t, invoke(t, conns[reader], methodOf(show), show).Message(), "there is no driver ip")

	end()
	require.Eventually(t, func() bool {
		return invoke(t, conns[operator], methodOf(show), show).Code() != codes.ResourceExhausted
	}, time.Minute, 10*time.Millisecond)
}

func TestAScriptIsSlowedToTheRateAndAFloodIsRefused(t *testing.T) {
	q, began := newQuota(reader), time.Now()
	q.callsAtOnce = 1 << 20
	now := began
	for range 1200 {
		var err error
		now, err = q.admit(t.Context(), "tester", now)
		require.NoError(t, err)
	}
	assert.InDelta(t, 5, now.Sub(began).Seconds(), 0.01, "200 at once, and then 200 a second")

	admitted := 0
	for range 1000 {
		if _, err := q.admit(t.Context(), "tester", now); err == nil {
			admitted++
		} else {
			require.ErrorContains(t, err, "tester makes more than 200 calls a second")
		}
	}
	assert.InDelta(t, 20, admitted, 1)
	_, err := q.admit(t.Context(), "tester", now.Add(maxDelay))
	assert.NoError(t, err, "refused calls do not count")
}

// stuckAgent takes the commands of users other than root, and ends none of them.
type stuckAgent struct {
	absentAgent
	taken chan struct{}
}

func (a stuckAgent) State(context.Context) (State, error) { return stateWithWeb(), nil }

func (a stuckAgent) OnLoop(ctx context.Context, _ func(*node.Node)) error {
	if callerOf(ctx).Role != root {
		a.taken <- struct{}{}
		<-ctx.Done()
	}
	return errReached
}

func TestRootsCommandsWaitForNobodyElses(t *testing.T) {
	agent := stuckAgent{taken: make(chan struct{}, 64)}
	conns := connectAll(t, agent)
	freeze := &agentv1.ActOnNodeRequest{Verb: agentv1.NodeVerb_NODE_VERB_FREEZE}
	flood, end := context.WithCancel(t.Context())
	defer end()
	for range 64 {
		_, err := agentv1.NewAgentServiceClient(conns[operator]).ActOnNode(flood, freeze)
		require.NoError(t, err)
	}
	for range node.MaxOps {
		<-agent.taken
	}
	assert.Equal(t, errReached.Error(), invoke(t, conns[root], methodOf(freeze), freeze).Message())
	assert.Empty(t, agent.taken, "the node was given more commands than fit one transaction")
}
