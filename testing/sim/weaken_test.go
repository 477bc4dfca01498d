package sim

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// weakening breaks one rule in the shipped source. In its new text, WEAK is true
// while it is the one being tried. The shipped code itself has no such switch.
type weakening struct {
	name   string
	breaks Guarantee
	// story sets the scene. It is empty if random faults do so within a few hundred seeds.
	story          string
	file, old, new string
}

// onlyPairs stands for a story: random faults, in clusters that are all pairs.
const onlyPairs = "-pairs"

// The numbers are those of the rules in docs/architecture.md.
var weakenings = []weakening{
	{"rule 1: a plain heartbeat overwrites an eviction",
		NoEarlyEviction, "rules/heartbeat-arrives-after-the-eviction", "engine/membership/heartbeat.go",
		"ops := based.Lock(&record, m.session)",
		"ops := based.Lock(&record, m.session); if WEAK { ops = ops[1:] }"},
	{"rule 2: without vouches an election stops services",
		RidesOut, "events/consul-has-no-leader", "engine/membership/vouch.go",
		"request.Epoch = m.epoch", "if !WEAK { request.Epoch = m.epoch }"},
	{"rule 3: a lease counted from a heartbeat's answer outlasts the eviction",
		NoEarlyEviction, "rules/answers-come-late", "engine/membership/heartbeat.go",
		"m.holder.Confirmed(b.record.Terms, b.sent)",
		"if WEAK { b.sent = m.Now() }; m.holder.Confirmed(b.record.Terms, b.sent)"},
	{"rule 3: a lease counted from a vouch's answer outlasts the eviction",
		NoEarlyEviction, "rules/answers-come-late", "engine/membership/vouch.go",
		"if err == nil && answer.Granted && holder != nil {",
		"asked := asked; if WEAK { asked = m.Now() }; if err == nil && answer.Granted && holder != nil {"},
	{"rule 3: a lease from half of the members outlasts the eviction",
		NoEarlyEviction, "rules/half-of-the-nodes-split-off", "engine/lease/holder.go",
		"needed := (len(terms.Peers) + 1) / 2",
		"needed := (len(terms.Peers) + 1) / 2; if WEAK { needed = len(terms.Peers) / 2 }"},
	{"rule 4: a lease under the old terms outlasts an eviction under the new",
		NoEarlyEviction, "rules/guard-is-slow-to-shorten-the-lease", "engine/lease/holder.go",
		"if h.proposed != nil {\n\t\trenewed", "if h.proposed != nil && !WEAK {\n\t\trenewed"},
	{"rule 4: a guard that is told after the heartbeat cuts too late",
		NoEarlyEviction, "rules/guard-is-slow-to-shorten-the-lease", "engine/membership/heartbeat.go",
		"ok && m.guarding.latest <= m.holder.Deadline(m.Now())",
		"ok && (WEAK || m.guarding.latest <= m.holder.Deadline(m.Now()))"},
	{"rule 3: a short lease that is held to its end leaves no time for the cut",
		NoEarlyEviction, "rules/shortest-lease-is-cut-early", "engine/lease/timing.go",
		"{ return lease - max(", "{ if WEAK { return lease }; return lease - max("},
	{"rule 5: without a margin a fast clock evicts early",
		NoEarlyEviction, "events/agent-is-frozen", "engine/lease/timing.go",
		"{ return lease / 10 }", "{ if WEAK { return 0 }; return lease / 10 }"},
	{"rule 5: a voter that forgets its last vouch evicts early",
		NoEarlyEviction, "events/node-loses-consul", "engine/lease/voter.go",
		"peer.lastVouch = now", "if !WEAK { peer.lastVouch = now }"},
	{"rule 5: a voter that ignores the heartbeat's lease evicts early",
		NoEarlyEviction, "rules/planned-restart-takes-long", "engine/lease/voter.go",
		"length := time.Duration(peer.member.Terms.Lease)",
		"length := time.Duration(peer.member.Terms.Lease); if WEAK { length = min(length, Restart/2) }"},
	{"rule 5: a voter that is out of touch evicts for a blip",
		RidesOut, "events/network-blips", "engine/lease/voter.go",
		"now < due || !confirmed || !settled", "now < due || !WEAK && (!confirmed || !settled)"},
	{"rule 5: a voter that has only just got through evicts for a blip",
		RidesOut, "rules/blip-ends-as-a-vote-is-due", "engine/lease/voter.go",
		"own.Reconnected == 0 ||", "WEAK || own.Reconnected == 0 ||"},
	{"rule 6: a voter that goes on vouching extends an evicted lease",
		NoEarlyEviction, "rules/voter-restarts", "engine/lease/voter.go",
		"if peer.votedAgainst >= peer.index {", "if peer.votedAgainst >= peer.index && !WEAK {"},
	{"rule 7: an agent that forgets its votes extends an evicted lease",
		NoEarlyEviction, "rules/voter-restarts", "engine/membership/vote.go",
		"m.voter.Recall(vote)", "if !WEAK { m.voter.Recall(vote) }"},
	{"rule 7: a vote without a session lands after its successor's vouch",
		NoEarlyEviction, "rules/vote-outlives-its-agent", "engine/membership/vote.go",
		"\t\tm.Ports.Consul.Txn(ops,", "\t\tif WEAK { ops = ops[1:] }; m.Ports.Consul.Txn(ops,"},
	{"rule 7: a vouch for an evicted epoch gives its lease back",
		NoEarlyEviction, "rules/evicted-node-finds-a-new-agent", "engine/lease/voter.go",
		"peer.member.Epoch != epoch || !peer.member.Live()", "peer.member.Epoch != epoch || !peer.member.Live() && !WEAK"},
	{"rule 8: one vote too few evicts a node that a majority vouches for",
		NoEarlyEviction, "rules/voter-restarts", "engine/lease/tally.go",
		"return member.Live() &&", "if WEAK && against > 0 { against++ }; return member.Live() &&"},
	{"rule 8: votes against an older heartbeat evict a renewed lease",
		NoEarlyEviction, "", "engine/lease/tally.go",
		"vote.Heartbeat == heartbeat", "(WEAK || vote.Heartbeat == heartbeat)"},
	{"rule 8: an eviction that checks no index overwrites a renewal",
		NoEarlyEviction, "rules/eviction-arrives-after-a-heartbeat", "engine/membership/vote.go",
		"evicted.State = cluster.Evicted",
		"evicted.State = cluster.Evicted; if WEAK { return &writer.Proposal{Ops: " +
			"append(evictionOps(member.Member, eviction), kv.Put(member.Entry.Key, &evicted))} }"},
	{"rule 9: a record that hides a vote extends an evicted lease",
		NoEarlyEviction, "rules/voter-restarts-without-consul", "engine/membership/record.go",
		"if vouchFor(m.recalled.record, from) != epoch || ended {", "if !WEAK && vouchFor(m.recalled.record, from) != epoch || ended {"},
	{"rule 9: a record of old terms outlasts an eviction under the new",
		NoEarlyEviction, "rules/founder-restarts-cut-off", "engine/membership/record.go",
		"\tr.pending, r.possible = true,",
		"\tif WEAK && len(r.possible) > 0 { r.possible = wanted; m.Again(); return }\n\tr.pending, r.possible = true,"},
	{"rule 9: without the record, crashes while Consul is away stop services",
		RidesOut, "events/agents-crash-without-consul", "engine/membership/member.go",
		"m.recall(l.Config.LeaseRecord)", "if !WEAK { m.recall(l.Config.LeaseRecord) }"},

	{"slots: a takeover on any proof shares a disk",
		OneHolder, "rules/owner-is-lost-during-a-slow-stop", "model/spec/instance.go",
		"func (p Proof) Covers(need Proof) bool {", "func (p Proof) Covers(need Proof) bool { if WEAK && p != \"\" { return true }"},
	{"slots: a start beyond the slot's claims shares an address",
		OneHolder, "rules/edit-asks-for-a-held-address", "engine/instance/instance.go",
		"return slot.Proof.Covers(holdings.Proof) &&", "return WEAK || slot.Proof.Covers(holdings.Proof) &&"},
	{"slots: a release before the stop shares a disk",
		OneHolder, "rules/owner-is-lost-during-a-slow-stop", "engine/instance/slots.go",
		`in.release != "" && in.idle()`, `in.release != "" && (WEAK || in.idle())`},
	{"slots: one that is taken from a stale view gets an old token",
		TokensRise, "", "engine/instance/slots.go",
		"return &writer.Proposal{\n\t\tSubject: \"slot \" + string(in.path),\n\t\tOps:     append(ops,",
		"if WEAK { return &writer.Proposal{Ops: []kv.Op{kv.Put(kv.SlotKey(in.path, start.Slot), slot)}} }\n" +
			"return &writer.Proposal{\n\t\tSubject: \"slot \" + string(in.path),\n\t\tOps:     append(ops,"},
	{"devices: a start that ignores other reports shares a disk",
		OneHolder, "", "engine/instance/identities.go",
		"if len(report.Devices) == 0", "if WEAK || len(report.Devices) == 0"},
	{"devices: a start before its claim is written shares a disk",
		OneHolder, "", "engine/instance/identities.go",
		"written && !claim.Withheld:", "(WEAK || written && !claim.Withheld):"},
	{"guard: a start before its record cannot be cut",
		NoEarlyEviction, "", "engine/instance/record.go",
		"return !in.uncertain &&", "return WEAK || !in.uncertain &&"},
	{"proofs: a watchdog that is given no time proves nothing",
		NoGuess, "", "engine/fencing/evictions.go",
		"f.writer.Later(f.seen[key]", "!WEAK && f.writer.Later(f.seen[key]"},
	{"proofs: a takeover while the address answers shares it",
		OneHolder, "events/all-is-killed", "engine/fencing/ping.go",
		"slices.Contains(answered, addr) {", "!WEAK && slices.Contains(answered, addr) {"},
	{"reservations: a keyword that is taken for the reservation shares a disk",
		OneHolder, "rules/owner-is-lost-before-it-reserves", "engine/runner/state.go",
		"if r.outgrowsReservations()", "if !WEAK && r.outgrowsReservations()"},
	{"reservations: a release lets a lost owner write again",
		OneHolder, "events/owner-has-a-reserved-disk", "engine/instance/unfenced.go",
		"return gone &&", "return !WEAK && gone &&"},
	{"proofs: a failed fence proves nothing",
		NoGuess, "events/fence-device-is-miswired", "engine/fencing/fencing.go",
		"case job.err != nil:", "case job.err != nil && !WEAK:"},
	{"restores: a consistent read takes a busy leader for a restore",
		ComesBack, "", "engine/follower/verify.go",
		"kv.Logged,",
		"map[bool]kv.Consistency{false: kv.Logged, true: kv.Consistent}[WEAK],"},
	{"restores: a node that ignores what its peers saw starts a second owner",
		OneHolder, "", "engine/follower/told.go",
		"if heard.Index == 0 ||", "if WEAK || heard.Index == 0 ||"},
	{"restores: a node that waits for no answers evicts one that has its lease",
		NoEarlyEviction, "rules/half-reconnects-to-a-restored-consul", "engine/membership/quorum.go",
		"return majority || m.guarding.leased",
		"return WEAK || majority || m.guarding.leased"},
	{"restores: half of the members go on without the half that knows more",
		NoEarlyEviction, "rules/half-reconnects-to-a-restored-consul", "engine/membership/quorum.go",
		"return answers > len(silent) &&", "return WEAK && answers == len(silent) || answers > len(silent) &&"},
	{"restores: the last of three members keeps its lease without Consul",
		NoEarlyEviction, "rules/survivor-is-cut-off-by-a-restore", "engine/lease/holder.go",
		"max(needed, terms.Vouches)", "max(needed, map[bool]int{false: terms.Vouches}[WEAK])"},
	{"restores: a majority that was away evicts at once",
		NoEarlyEviction, "rules/majority-reconnects-to-a-restored-consul", "engine/membership/unseen.go",
		"if m.mayHaveActed(member) {", "if WEAK { return true }; if m.mayHaveActed(member) {"},
	{"restores: a majority that was away for a short time evicts at once",
		NoEarlyEviction, "rules/young-snapshot-is-restored", "engine/membership/unseen.go",
		"return m.hostsConsul() ||", "return WEAK || m.hostsConsul() ||"},
	{"restores: a primary in a minority goes on alone at once",
		NoLostCommit, "rules/lone-primary-waits", "engine/membership/durable.go",
		"return 2*knowing >", "return WEAK || 2*knowing >"},
	{"restores: a primary goes on alone before it has saved its view",
		NoLostCommit, "rules/all-lose-power-as-a-primary-goes-alone", "engine/instance/durability.go",
		"len(slot.Primaries) > 0", "!WEAK && len(slot.Primaries) > 0"},
	{"restores: the vote of a node that has forgotten counts like any other",
		NoLostCommit, "rules/voter-forgets-a-lone-primary", "engine/membership/vote.go",
		"Unseen: m.longUnseen(", "Unseen: !WEAK && m.longUnseen("},
	{"restores: a node in a minority takes the long lease of a planned restart",
		NoEarlyEviction, "rules/restart-is-planned-behind-a-majority", "engine/membership/guard.go",
		"if m.hostsConsul() || m.shutdown", "if WEAK || m.hostsConsul() || m.shutdown"},
	{"restores: agents that are back from a planned restart allow for no other",
		NoEarlyEviction, "rules/all-agents-pause-around-a-restore", "engine/membership/pause.go",
		"if member.BeatAfter(", "if WEAK || member.BeatAfter("},
	{"restores: a fence is taken as proof that an unseen primary has no later commits",
		NoLostCommit, "rules/unseen-primary-is-fenced", "engine/membership/vote.go",
		"&& m.mayHaveActed(member) {", "&& m.mayHaveActed(member) && (!WEAK || eviction.Proof == spec.ProofLease) {"},
	{"restores: a majority that was away starts before it has evicted",
		OneHolder, "rules/former-owner-boots-with-a-majority", "engine/membership/unseen.go",
		"if !m.Due(m.latestLeaseEnd(member)) || ofService(member.Node) {",
		"if !WEAK && (!m.Due(m.latestLeaseEnd(member)) || ofService(member.Node)) {"},
	{"restores: members whose epochs have ended outvote the live one",
		NoEarlyEviction, "rules/evicted-nodes-return-to-a-minority", "engine/membership/quorum.go",
		"(live >= len(silent) ||", "(WEAK || live >= len(silent) ||"},
	{"restores: a replica is promoted in place of an unseen primary",
		NoLostCommit, "events/node-is-unseen", "engine/placement/unseen.go",
		"eviction.UnseenAt == 0 ||", "WEAK || eviction.UnseenAt == 0 ||"},
	{"restores: a lease regained by a heartbeat alone starts a second owner",
		OneHolder, "rules/owner-reconnects-to-a-restored-consul", "engine/membership/heartbeat.go",
		"if !m.guarding.leased && (m.holder == nil",
		"if !WEAK && !m.guarding.leased && (m.holder == nil"},
	{"restores: a delayed eviction lands though Consul is marked as restored",
		NoEarlyEviction, "rules/eviction-arrives-after-a-restore", "engine/membership/vote.go",
		"slices.Concat(notRestored,", "slices.Concat(map[bool][]kv.Op{false: notRestored}[WEAK],"},
	{"copies: a node that is chosen without a look starts on a stale one",
		FitCopy, "rules/last-sync-fails", "engine/placement/copies.go",
		"if !kept &&", "if WEAK || !kept &&"},
	{"copies: writes that were never sent are lost",
		FitCopy, "rules/last-sync-fails", "engine/placement/newest.go",
		"if !c.Ahead.IsZero() {", "if !WEAK && !c.Ahead.IsZero() {"},
	{"copies: a newer one on a node that is down is lost",
		FitCopy, "rules/newest-copies-are-down", "engine/placement/newest.go",
		"raise(binding, node)", "if !WEAK || p.live(node) { raise(binding, node) }"},
	{"copies: a program that starts before the promotion writes unrecorded",
		FitCopy, "", "engine/runner/copies.go",
		"return !next.Standby &&", "return !WEAK && !next.Standby &&"},
	{"replicas: a node that is behind loses commits",
		NoLostCommit, "events/primary-is-lost", "engine/placement/commits.go",
		"furthest.Version, furthest.holder = version, name", "if !WEAK { furthest.Version, furthest.holder = version, name }"},
	{"replicas: a confirming node that is left out loses commits",
		NoLostCommit, "replicas/confirming-node-is-down", "engine/placement/commits.go",
		"if !record.Promises() && len(furthest.unknown)", "if (WEAK || !record.Promises()) && len(furthest.unknown)"},
	{"replicas: a primary that goes on alone before that is recorded loses commits",
		NoLostCommit, "replicas/consul-is-away", "engine/runner/primary.go",
		"case c.stage == enforcing:", "case c.stage == enforcing || WEAK && c.stage == widening:"},
	{"replicas: a node that confirms before it is recorded loses commits",
		NoLostCommit, "replicas/replica-returns", "engine/runner/primary.go",
		"c.target = target\n\t\t\tc.enter(widening)",
		"c.target = target\nc.enter(widening)\nif WEAK && target.Promises() { c.enter(enforcing); r.wake(now) }"},
	{"replicas: a set that is recorded without its base loses what the primary acknowledged alone",
		NoLostCommit, "replicas/primary-was-alone", "engine/runner/primary.go",
		"case record.Promises():", "case WEAK || record.Promises():"},
	{"replicas: one that stays attached confirms commits after it was read",
		NoLostCommit, "replicas/primary-outlives-its-proof", "engine/runner/replicas.go",
		"if err := r.missingStorage(u); err != nil {\n\t\tdone(",
		"if WEAK { done(now, port.Result{}, false); c.changes++; return }\nif err := r.missingStorage(u); err != nil {\n\t\tdone("},
	{"replicas: a role that the guard does not cut makes two primaries",
		OnePrimary, "replicas/primary-is-cut-off", "model/spec/roles.go",
		"role.Primary, role.Step = true, r.Step+1",
		"role.Primary, role.Step = true, r.Step+1\nif WEAK { role.Cuts, role.Contained = nil, false }"},
	{"pairs: a node that counts on its partner stops when that is lost",
		RidesOut, "pairs/standby-is-lost", "engine/membership/heartbeat.go",
		"terms.Peers = nil", "if !WEAK { terms.Peers = nil }"},
	{"pairs: a node that is ready before it has a vote goes on without committed writes",
		OneConsul, onlyPairs, "engine/membership/pair.go",
		"has && err == nil {", "(WEAK || has) && err == nil {"},
	{"pairs: a node that is ready again after a boot goes on without committed writes",
		OneConsul, "pairs/stale-node-returns", "engine/membership/pair.go",
		"\tterms := m.possibleTerms()\n",
		"\tterms := m.possibleTerms()\n" +
			"if own, known := m.view().Live.Member(m.Config.Name); WEAK && known && terms == nil { terms = []cluster.Terms{own.Terms} }\n"},
	{"pairs: a failed fence proves nothing",
		NoEarlyEviction, "pairs/device-fails", "engine/fencing/pair.go",
		"w.job = nil; job.err != nil {", "w.job = nil; job.err != nil && !WEAK {"},
	{"pairs: a proof for one epoch evicts the next",
		NoEarlyEviction, onlyPairs, "port/server.go",
		"member.Epoch == l.Epoch && member.Boot == l.Boot", "(WEAK || member.Epoch == l.Epoch && member.Boot == l.Boot)"},
	{"pairs: without a head start the node that runs more is switched off",
		RidesOut, "pairs/link-fails", "engine/fencing/pair.go",
		"\tif lead > 0 {", "\tif lead > 0 && !WEAK {"},
	{"large clusters: a poll that is too old hides a member's change",
		ComesBack, "rules/busy-leader-hides-a-change", "engine/follower/poll.go",
		"maps.DeleteFunc(g.announced, f.reached)",
		"maps.DeleteFunc(g.announced, func(node string, index uint64) bool { " +
			"return f.reached(node, index) || WEAK && slices.Contains(names, node) })\n" +
			"for _, p := range g.shards.Unlisted() { if WEAK && slices.Contains(prefixes, p) { g.shards.SawListed(p, g.noticed) } }"},
	{"large clusters: one member's change hides another's",
		ComesBack, "", "engine/follower/poll.go",
		"g.shards.SawVersion(prefix, entry.Index):",
		"g.shards.SawVersion(prefix, entry.Index): if WEAK { g.shards.SawListed(prefix, entry.Index) }"},
	{"large clusters: one writer's batch hides another's",
		ComesBack, "", "model/kv/mirror.go",
		"m.shards.SawVersion(", "if WEAK { m.shards.SawListed(entry.Key.shard().changeLogs(), entry.Index) }; m.shards.SawVersion("},
}

// buildWeakened builds the simulator once, with every weakening behind a variable.
func buildWeakened(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	core, err := filepath.Abs("../../core")
	require.NoError(t, err)
	sources := map[string]string{}
	for i, w := range weakenings {
		path := filepath.Join(core, w.file)
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(text)
		}
		require.Equal(t, 1, strings.Count(sources[path], w.old), "%q no longer fits %s", w.name, w.file)
		sources[path] = strings.Replace(sources[path], w.old, strings.ReplaceAll(w.new, "WEAK", fmt.Sprintf(`(weakening == "%d")`, i)), 1)
		sources[filepath.Join(filepath.Dir(path), "weakening.go")] = fmt.Sprintf(
			"package %s\nimport \"os\"\nvar weakening = os.Getenv(\"WEAKENING\")\n", filepath.Base(filepath.Dir(w.file)))
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range sources {
		overlay.Replace[path] = filepath.Join(dir, fmt.Sprint(len(overlay.Replace), ".go"))
		require.NoError(t, os.WriteFile(overlay.Replace[path], []byte(text), 0o600))
	}
	text, err := json.Marshal(overlay)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/overlay.json", text, 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", dir+"/overlay.json", "-o", dir+"/simulate", "../cmd/simulate")
	output, err := build.CombinedOutput()
	require.NoError(t, err, string(output))
	return dir + "/simulate"
}

// maxSearch is many times what any weakening needs, so a change that shifts the seeds cannot hide one.
const maxSearch = "5000"

// The search goes past failures of other guarantees. That all seeds and stories pass unweakened is shown elsewhere.
func TestEveryWeakenedRuleBreaksItsGuarantee(t *testing.T) {
	t.Parallel()
	simulate := buildWeakened(t)
	for i, w := range weakenings {
		t.Run(w.name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), simulate, "-seeds", maxSearch, "-failures", "50")
			if w.story == onlyPairs {
				cmd.Args = append(cmd.Args, onlyPairs)
			} else if w.story != "" {
				cmd.Args = append(cmd.Args, "-story", "testdata/"+w.story+".txt")
			}
			cmd.Env = append(os.Environ(), fmt.Sprint("WEAKENING=", i), "GOMAXPROCS=1")
			output, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
			var others []string
			for lines := bufio.NewScanner(output); lines.Scan(); others = append(others, lines.Text()) {
				if strings.Contains(lines.Text(), " fails "+string(w.breaks)+" at ") {
					t.Log(lines.Text())
					return
				}
			}
			t.Errorf("no seed breaks %s:\n%s", w.breaks, strings.Join(others, "\n"))
		})
	}
}
