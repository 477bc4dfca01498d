package command

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

var web = cluster.Subject{Service: "web"}

// newScene has two members, and a service "web" that runs on n1 and needs a fence device to move unasked.
func newScene(t *testing.T) *bench {
	b := newBench(t)
	b.members(cluster.Active)
	b.do(b.applying("", "[store#a]\nrepository = /a\npassword_file = /p"))
	b.do(b.applying("web", "[DEFAULT]\nnodes = n1 n2\norchestrate = ha\ncomp_modules = a\n"))
	b.write(kv.Put(kv.InstanceKey("web", "n2"), &cluster.Instance{Epoch: 1, Revision: 1, Phase: cluster.Idle, Avail: spec.Down}))
	b.runOn("n1")
	b.checked("n1", "n2")
	return b
}

func (b *bench) members(n1 cluster.MemberState) {
	member := func(name, peer string, state cluster.MemberState) view.Member {
		terms := cluster.Terms{Peers: []cluster.Peer{{Node: peer}}}
		return view.Member{Member: &cluster.Member{Node: name, State: state, Epoch: 1, Terms: terms}}
	}
	b.SetLive(view.Live{Identity: b.Live.Identity, Members: []view.Member{member("n1", "n2", n1), member("n2", "n1", cluster.Active)}})
}

func (b *bench) runOn(node string) {
	b.write(kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: node, Epoch: 1, Token: b.Token() + 1, Proof: spec.ProofDevice}),
		kv.Put(kv.InstanceKey("web", node), &cluster.Instance{
			Epoch: 1, Revision: 1, Probe: b.intent().Probe, Phase: cluster.Running, Token: b.Token() + 1, Avail: spec.Up,
			Resources: []cluster.ResourceStatus{{ID: "ip#1", Status: spec.Up}, {ID: "task#1", Job: true}},
		}))
}

func (b *bench) report(node string, change func(*cluster.Instance)) {
	report := *b.Service("web").Instances[node]
	change(&report)
	b.write(kv.Put(kv.InstanceKey("web", node), &report))
}

// rewrite changes the intent as an agent would that knows nothing of operations.
func (b *bench) rewrite(change func(*cluster.Intent)) {
	intent := b.intent()
	change(&intent)
	b.write(kv.Put(kv.IntentKey("web"), &intent))
}

func (b *bench) checked(nodes ...string) {
	for _, node := range nodes {
		b.report(node, func(r *cluster.Instance) { r.Probe = b.intent().Probe })
	}
}

func (b *bench) finish(failure string) {
	b.rewrite(func(i *cluster.Intent) {
		i.Request, i.Outcome = nil, cluster.Outcome{Request: i.Request.ID, Error: failure}
	})
}

func (b *bench) finishProvisioning(failure string) {
	b.rewrite(func(i *cluster.Intent) {
		i.Outcome, i.Deleting = cluster.Outcome{Request: i.Provisioning.ID, Error: failure}, i.Provisioning.Purge
		i.Request, i.Provisioning = nil, nil
	})
}

func (b *bench) free() {
	slot := *b.Service("web").Slots[0]
	slot.Released = cluster.ReleaseStopped
	b.write(kv.Put(kv.SlotKey("web", 0), &slot))
}

func (b *bench) rest() {
	b.report("n1", func(r *cluster.Instance) { r.Phase, r.Avail = cluster.Idle, spec.Down })
}

func (b *bench) release() {
	b.free()
	b.rest()
}

func (b *bench) failToStop() {
	b.report("n1", func(r *cluster.Instance) { r.Phase, r.Error = cluster.StopFailed, "busy" })
}

func (b *bench) evict() {
	b.members(cluster.Evicted)
	b.write(kv.Put(kv.EvictionKey("n1", 1), &cluster.Eviction{Node: "n1", Epoch: 1, Proof: spec.ProofLease}))
}

func (b *bench) remove() { b.write(kv.Delete(kv.IntentKey("web"))) }

// give returns the id of the operation.
func (b *bench) give(a Action) uint64 {
	b.t.Helper()
	return b.do(a.On("web")).Operations[web].ID
}

// kept has the outcomes written that are due, and returns an operation.
func (b *bench) kept(subject cluster.Subject, id uint64) cluster.Operation {
	b.t.Helper()
	var ops []kv.Op
	for _, change := range Outcomes(b.View) {
		ops = append(ops, change...)
	}
	b.write(ops...)
	operation, found := b.Operations(subject).Find(id)
	require.True(b.t, found)
	return operation
}

func (b *bench) requireProgress(subject cluster.Subject, id uint64, state cluster.OperationState, says string) {
	b.t.Helper()
	operation := b.kept(subject, id)
	progress := Progress(b.View, subject, operation)
	assert.Equal(b.t, state, operation.State, progress)
	assert.Contains(b.t, progress.Message+" "+progress.Remedy, says)
}

type step = func(*bench)

func ends(failure string) step { return func(b *bench) { b.finish(failure) } }
func gives(verb Verb) step {
	return func(b *bench) { b.give(Action{Verb: verb, By: "bob", Confirmed: true}) }
}
func checks(nodes ...string) step                { return func(b *bench) { b.checked(nodes...) } }
func rewrites(change func(*cluster.Intent)) step { return func(b *bench) { b.rewrite(change) } }
func reports(node string, change func(*cluster.Instance)) step {
	return func(b *bench) { b.report(node, change) }
}

func TestEachOperationEndsInItsOwnOutcome(t *testing.T) {
	const wait, done, fail, superseded = cluster.Waiting, cluster.Done, cluster.Failed, cluster.Superseded
	release, evict, failToStop, remove := (*bench).release, (*bench).evict, (*bench).failToStop, (*bench).remove
	moves := func(b *bench) { b.rest(); b.runOn("n2") }
	provisions := func(failure string) step { return func(b *bench) { b.finishProvisioning(failure) } }
	saves := func(b *bench) {
		b.report("n1", func(r *cluster.Instance) { r.Snapshot.Request = b.intent().Snapshot.ID })
	}
	audits := func(b *bench) {
		for _, node := range []string{"n1", "n2"} {
			b.report(node, func(r *cluster.Instance) { r.Audit = &cluster.Audit{Request: b.intent().Audit.ID} })
		}
	}
	stopping := reports("n1", func(r *cluster.Instance) { r.Phase = cluster.Stopping })
	standbyUp := reports("n2", func(r *cluster.Instance) { r.Resources = []cluster.ResourceStatus{{Status: spec.StandbyUp}} })
	overwritten := rewrites(func(i *cluster.Intent) { i.Outcome = cluster.Outcome{Request: 99} })
	started := rewrites(func(i *cluster.Intent) { i.Stopped = false })
	calledOff := rewrites(func(i *cluster.Intent) { i.Stopped, i.Outcome = false, cluster.Outcome{Request: 99, Error: "it stays"} })
	toN1, toN2, stop := Action{Verb: Switch, To: "n1"}, Action{Verb: Switch, To: "n2"}, Action{Verb: Stop}
	save, purge := Action{Verb: Snapshot, SnapshotID: "x"}, Action{Verb: Purge, Confirmed: true}
	for name, c := range map[string]struct {
		action Action
		then   []step
		state  cluster.OperationState
		says   string
	}{
		"a switch shows phases":           {toN2, []step{stopping}, wait, "stopping on n1"},
		"a switch shows its wait":         {toN2, []step{evict}, wait, "confirm-down n1"},
		"a switch":                        {toN2, []step{moves, ends("")}, done, "running on n2"},
		"a failed switch":                 {toN2, []step{ends("no node")}, fail, "no node"},
		"a failed switch, then a restart": {toN2, []step{ends("no node"), gives(Restart), ends("")}, fail, "no node"},
		"a switch, then a failed restart": {toN2, []step{moves, ends(""), gives(Restart), ends("no")}, done, "running on n2"},
		"a switch and a stop":             {toN2, []step{gives(Stop)}, superseded, "`stop` from bob"},
		"a switch and a freeze":           {toN2, []step{gives(Freeze)}, wait, ""},
		"an outcome lost at level 1":      {toN2, []step{ends("no node"), overwritten}, fail, "outcome is lost"},
		"a namesake":                      {toN2, []step{rewrites(func(i *cluster.Intent) { i.ID = "other" })}, fail, "deleted"},

		"a switch to a silent owner":     {toN1, nil, wait, "n1 has yet to confirm"},
		"a giveback to a silent owner":   {Action{Verb: Giveback}, []step{checks("n2")}, wait, "n1"},
		"a start with a silent owner":    {Action{Verb: Start}, nil, wait, "n1 has yet to confirm"},
		"a switch to the owner":          {toN1, []step{checks("n1"), ends("")}, done, "running on n1"},
		"level 1 believes an old report": {toN1, []step{ends("")}, wait, "being checked on n1"},
		"level 1 believes a dead owner":  {toN1, []step{ends(""), evict}, fail, "not running"},
		"level 1 misses a failover":      {toN1, []step{ends(""), evict, moves}, fail, "running on n2"},

		"a run":                     {Action{Verb: Run}, []step{ends("")}, done, "ran task#1"},
		"a failed run, then a stop": {Action{Verb: Run}, []step{ends("exit 3"), gives(Stop)}, fail, "exit 3"},

		"a stop with the slot held":        {stop, []step{(*bench).rest}, wait, ""},
		"a stop whose report lags":         {stop, []step{(*bench).free}, wait, ""},
		"a stop":                           {stop, []step{release}, done, "stopped"},
		"a stop, then a start":             {stop, []step{release, gives(Start)}, done, "stopped"},
		"a stop that a start overtakes":    {stop, []step{gives(Start), gives(Stop), release}, superseded, "`start` from bob"},
		"the same at level 1":              {stop, []step{started}, superseded, "another command"},
		"a failed stop":                    {stop, []step{failToStop}, fail, "n1: busy holdfast clear web"},
		"a failed stop, then a clear":      {stop, []step{failToStop, gives(Clear), release}, fail, "busy"},
		"a stop that is called off":        {stop, []step{calledOff}, fail, "it stays"},
		"a stop on a lost node":            {stop, []step{evict}, fail, "confirm-down n1"},
		"a forced stop with a standby up":  {Action{Verb: Stop, Standby: true}, []step{release, standbyUp}, wait, ""},
		"a forced stop with an old report": {Action{Verb: Stop, Standby: true}, []step{release, checks("n1")}, wait, "checked on n2"},
		"a delete that has stopped":        {Action{Verb: Delete}, []step{release}, wait, ""},
		"a delete":                         {Action{Verb: Delete}, []step{remove}, done, "deleted"},
		"an aborted delete":                {Action{Verb: Delete}, []step{gives(Abort)}, superseded, "`abort` from bob"},

		"a freeze":                   {Action{Verb: Freeze}, nil, done, "frozen"},
		"a clear half answered":      {Action{Verb: Clear}, []step{checks("n1")}, wait, "checked on n2"},
		"a clear spares a lost node": {Action{Verb: Clear}, []step{evict, checks("n2")}, done, "cleared"},
		"a clear that does not help": {Action{Verb: Clear}, []step{failToStop, checks("n1")}, fail, "--assume-stopped"},
		"a clear not yet tried":      {Action{Verb: Clear}, []step{failToStop}, wait, "n1, n2"},

		"a provision":                       {Action{Verb: Provision}, []step{provisions("")}, done, "provisioned on n1, n2"},
		"a failed provision, then a start":  {Action{Verb: Provision}, []step{provisions("full"), gives(Start), ends("")}, fail, "full"},
		"a provision lost at level 1":       {Action{Verb: Provision}, []step{provisions("full"), overwritten}, fail, "outcome is lost"},
		"a provision and a stop":            {Action{Verb: Provision}, []step{gives(Stop)}, superseded, "`stop`"},
		"a purge outlasts a failed stop":    {purge, []step{failToStop}, wait, "busy"},
		"a purge":                           {purge, []step{provisions(""), remove}, done, "purged"},
		"a purge aborted before the delete": {purge, []step{provisions(""), gives(Abort)}, superseded, "`abort`"},

		"a snapshot, then another":  {save, []step{saves, gives(Snapshot)}, done, "restore_from = a web x"},
		"an aborted snapshot":       {save, []step{gives(Abort)}, superseded, "`abort`"},
		"a snapshot on a lost node": {save, []step{evict}, fail, "n1 no longer runs"},
		"two checks":                {Action{Verb: ComplianceCheck}, []step{gives(ComplianceCheck), audits}, done, "compliant on n1, n2"},
		"a check and a fix":         {Action{Verb: ComplianceCheck}, []step{gives(ComplianceFix), audits}, superseded, "`compliance fix`"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newScene(t)
			id := b.give(c.action)
			for _, next := range c.then {
				next(b)
			}
			b.requireProgress(web, id, c.state, c.says)
		})
	}
}
