package command

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

var nodeN1 = cluster.Subject{Node: "n1"}

func (b *bench) drain(force bool) uint64 {
	b.t.Helper()
	drain, err := Drain(b.View, "n1", "ann", force)
	require.NoError(b.t, err)
	return b.do(drain).Operations[nodeN1].ID
}

func TestADrainEndsWhenWhatTheNodeHeldIsUpElsewhere(t *testing.T) {
	moved := func(change func(*cluster.Instance)) step {
		return func(b *bench) { b.release(); b.runOn("n2"); b.report("n2", change) }
	}
	for says, c := range map[string]struct {
		then  step
		state cluster.OperationState
	}{
		"giving up web":            {func(*bench) {}, cluster.Waiting},
		"waiting for web":          {(*bench).release, cluster.Waiting},
		"to come up elsewhere":     {moved(func(r *cluster.Instance) { r.Phase = cluster.Starting }), cluster.Waiting},
		"holdfast node undrain n1": {moved(func(*cluster.Instance) {}), cluster.Done},
		"drained;":                 {func(b *bench) { b.release(); gives(Stop)(b) }, cluster.Done},
		"its status there is warn": {moved(func(r *cluster.Instance) { r.Avail = spec.Warn }), cluster.Failed},
		"elsewhere: its start":     {moved(func(r *cluster.Instance) { r.Phase = cluster.StartFailed }), cluster.Failed},
		"n2 is frozen":             {func(b *bench) { b.release(); b.do(NodeFreeze.On("n2", "bob")) }, cluster.Failed},
		"no carrier": {func(b *bench) {
			b.release()
			b.report("n2", func(r *cluster.Instance) { r.Condition = "no carrier" })
		}, cluster.Failed},
		"its stop failed":         {(*bench).failToStop, cluster.Failed},
		"the service is frozen":   {gives(Freeze), cluster.Failed},
		"cannot be read":          {func(b *bench) { b.write(kv.Put(kv.FileKey("web"), cluster.Text("["))) }, cluster.Failed},
		"`node undrain` from bob": {func(b *bench) { b.do(NodeUndrain.On("n1", "bob")) }, cluster.Superseded},
		"`node thaw` from bob":    {func(b *bench) { b.do(NodeThaw.On("n1", "bob")); b.do(NodeDrain.On("n1", "eve")) }, cluster.Superseded},
	} {
		t.Run(says, func(t *testing.T) {
			b := newScene(t)
			id := b.drain(false)
			c.then(b)
			b.requireProgress(nodeN1, id, c.state, says)
		})
	}
}

func TestADrainThatStrandsAServiceNeedsForce(t *testing.T) {
	for says, prepare := range map[string]step{
		"n2 is frozen; see `holdfast explain web`": func(b *bench) { b.do(NodeFreeze.On("n2", "bob")) },
		"n2 is drained": func(b *bench) { b.do(NodeDrain.On("n2", "bob")) },
		"starts it by itself; first run `holdfast switch web`": func(b *bench) { b.do(b.applying("web", "[DEFAULT]\nnodes = n1 n2\n")) },
	} {
		t.Run(says, func(t *testing.T) {
			b := newScene(t)
			prepare(b)
			_, err := Drain(b.View, "n1", "ann", false)
			require.ErrorContains(t, err, "would leave web running nowhere")
			require.ErrorContains(t, err, says)

			id := b.drain(true)
			b.release()
			b.requireProgress(nodeN1, id, cluster.Done, "leaves web running nowhere")
		})
	}
}

func TestARepeatedDrainWaitsForTheFirst(t *testing.T) {
	b := newScene(t)
	id := b.drain(false)
	b.release()
	assert.Equal(t, id, b.drain(false))
}

func TestUndrainLeavesAFreeze(t *testing.T) {
	b := newScene(t)
	b.do(NodeFreeze.On("n2", "ann"))
	b.do(NodeDrain.On("n2", "ann"))
	assert.Contains(t, b.do(NodeUndrain.On("n2", "ann")).Operations[cluster.Subject{Node: "n2"}].Message, "still frozen")
	assert.Equal(t, cluster.NodeIntent{Frozen: true}, b.NodeIntent("n2"))
}
