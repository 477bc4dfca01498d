package sim

import (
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
type weakening struct{ name, file, old, new string }

// The numbers are those of the rules in docs/architecture.md.
var weakenings = []weakening{
	{"1: a heartbeat is no compare-and-set", "engine/membership/heartbeat.go", "ops := based.Lock(&record, m.session)",
		"ops := based.Lock(&record, m.session); if WEAK { ops = ops[1:] }"},
	{"2: peers are not asked to vouch", "engine/membership/vouch.go", "request.Epoch = m.epoch", "if !WEAK { request.Epoch = m.epoch }"},
	{"3: a heartbeat counts from its answer", "engine/membership/heartbeat.go", "m.holder.Confirmed(b.record.Terms, b.sent)",
		"if WEAK { b.sent = m.Now() }; m.holder.Confirmed(b.record.Terms, b.sent)"},
	{"3: a vouch counts from its answer", "engine/membership/vouch.go", "if err == nil && answer.Granted && holder != nil {",
		"asked := asked; if WEAK { asked = m.Now() }; if err == nil && answer.Granted && holder != nil {"},
	{"3: half is taken for a majority", "engine/lease/holder.go", "needed := (len(terms.Peers) + 1) / 2",
		"needed := (len(terms.Peers) + 1) / 2; if WEAK { needed = len(terms.Peers) / 2 }"},
	{"4: new terms count only once confirmed", "engine/lease/holder.go", "if h.proposed != nil {\n\t\trenewed", "if h.proposed != nil && !WEAK {\n\t\trenewed"},
	{"4: the guard is told after the heartbeat", "engine/membership/heartbeat.go", "ok && m.guarding.latest <= m.holder.Deadline(m.Now())",
		"ok && (WEAK || m.guarding.latest <= m.holder.Deadline(m.Now()))"},
	{"5: no margin", "engine/lease/timing.go", "{ return lease / 10 }", "{ if WEAK { return 0 }; return lease / 10 }"},
	{"5: the last vouch is forgotten", "engine/lease/voter.go", "peer.lastVouch = now", "if !WEAK { peer.lastVouch = now }"},
	{"5: the lease is not the heartbeat's", "engine/lease/voter.go", "length := time.Duration(peer.member.Terms.Lease)",
		"length := time.Duration(peer.member.Terms.Lease); if WEAK { length = min(length, Restart/2) }"},
	{"5: a voter need not be in touch", "engine/lease/voter.go", "now < due || !confirmed || !settled", "now < due || !WEAK && (!confirmed || !settled)"},
	{"6: a voter goes on vouching", "engine/lease/voter.go", "if peer.votedAgainst >= peer.index {", "if peer.votedAgainst >= peer.index && !WEAK {"},
	{"7: a restarted agent forgets its votes", "engine/membership/vote.go", "m.voter.Recall(vote)", "if !WEAK { m.voter.Recall(vote) }"},
	{"7: a vote needs no session", "engine/membership/vote.go", "\t\tm.Ports.Consul.Txn(ops,", "\t\tif WEAK { ops = ops[1:] }; m.Ports.Consul.Txn(ops,"},
	{"7: an evicted epoch is vouched for", "engine/lease/voter.go", "peer.member.Epoch != epoch || !peer.member.Live()", "peer.member.Epoch != epoch || !peer.member.Live() && !WEAK"},
	{"8: one vote too few", "engine/lease/tally.go", "return member.Live() &&", "if WEAK && against > 0 { against++ }; return member.Live() &&"},
	{"8: votes against older heartbeats count", "engine/lease/tally.go", "vote.Heartbeat == heartbeat", "(WEAK || vote.Heartbeat == heartbeat)"},
	{"8: an eviction does not check the index", "engine/membership/vote.go", "evicted.State = cluster.Evicted",
		"evicted.State = cluster.Evicted; if WEAK { return &writer.Proposal{Ops: append(departureOps(member.Member, reason, proof), kv.Put(member.Entry.Key, &evicted))} }"},

	{"slots: any proof will do", "model/spec/instance.go", "func (p Proof) Covers(need Proof) bool {", "func (p Proof) Covers(need Proof) bool { if WEAK && p != \"\" { return true }"},
	{"slots: claims are not looked at", "engine/instance/instance.go", "return slot.Proof.Covers(holdings.Proof) &&", "return WEAK || slot.Proof.Covers(holdings.Proof) &&"},
	{"slots: a release does not wait for the stop", "engine/instance/slots.go", `in.release != "" && in.idle()`, `in.release != "" && (WEAK || in.idle())`},
	{"slots: a stale view may take one", "engine/instance/slots.go", "return &writer.Proposal{\n\t\tSubject: \"slot \" + string(in.path),\n\t\tOps:     append(ops,",
		"if WEAK { return &writer.Proposal{Ops: []kv.Op{kv.Put(kv.SlotKey(in.path, start.Slot), slot)}} }\nreturn &writer.Proposal{\n\t\tSubject: \"slot \" + string(in.path),\n\t\tOps:     append(ops,"},
	{"devices: other reports are not looked at", "engine/instance/identities.go", "if len(report.Devices) == 0", "if WEAK || len(report.Devices) == 0"},
	{"devices: a claim need not be written first", "engine/instance/identities.go", "written && !claim.Withheld:", "(WEAK || written && !claim.Withheld):"},
	{"guard: a start does not wait for the record", "engine/instance/record.go", "return !in.uncertain &&", "return WEAK || !in.uncertain &&"},
	{"proofs: the watchdog gets no time", "engine/fencing/evictions.go", "f.writer.Later(f.seen[key]", "!WEAK && f.writer.Later(f.seen[key]"},
	{"proofs: the lease counts though an address answers", "engine/fencing/ping.go", "slices.Contains(answered, addr) {", "!WEAK && slices.Contains(answered, addr) {"},
	{"proofs: a failed fence counts", "engine/fencing/fencing.go", "case job.err != nil:", "case job.err != nil && !WEAK:"},
	{"halts: a consistent read may show a restore", "engine/follower/verify.go", "kv.Logged,",
		"map[bool]kv.Consistency{false: kv.Logged, true: kv.Consistent}[WEAK],"},
	{"restores: what peers have seen is ignored", "engine/follower/told.go", "if heard.Index == 0 ||", "if WEAK || heard.Index == 0 ||"},
	{"restores: a roll call needs no answers", "engine/membership/rollcall.go", "return majority || m.guarding.leased",
		"return WEAK || majority || m.guarding.leased"},
	{"restores: a heartbeat alone gives a lost lease back", "engine/membership/heartbeat.go", "if !m.guarding.leased && (m.holder == nil",
		"if !WEAK && !m.guarding.leased && (m.holder == nil"},
	{"copies: any will do", "engine/placement/copies.go", "if len(all) == 0 ||", "if WEAK || len(all) == 0 ||"},
	{"copies: what was never sent does not count", "engine/placement/newest.go", "if !c.Ahead.IsZero() {", "if !WEAK && !c.Ahead.IsZero() {"},
	{"copies: a node that is down does not count", "engine/placement/newest.go", "raise(binding, node)", "if !WEAK || p.live(node) { raise(binding, node) }"},
	{"copies: a program starts before the promotion", "engine/runner/copies.go", "return !next.Standby &&", "return !WEAK && !next.Standby &&"},
	{"notices: any glance answers one", "engine/follower/poll.go", "maps.DeleteFunc(g.announced, f.reached)",
		"maps.DeleteFunc(g.announced, func(node string, index uint64) bool { return f.reached(node, index) || WEAK && slices.Contains(names, node) })\n" +
			"for p, group := range g.groups { if WEAK && slices.Contains(prefixes, p) { g.groups[p] = noticeGroup{group.marked, group.marked} } }"},
	{"notices: a mark stands for its whole group", "engine/follower/poll.go", "if group.marked > group.listed {", "if group.marked > group.listed && !WEAK {"},
	{"journals: a mark stands for its whole group", "model/kv/mirror.go", "if key.Under(Marks) && entry.Index >", "if !WEAK && key.Under(Marks) && entry.Index >"},
}

// firstSeeds shorten the searches that would take thousands of seeds. After a change they may only take longer.
var firstSeeds = map[string]int{
	"7: a vote needs no session":                  1545,
	"slots: claims are not looked at":             501,
	"slots: a release does not wait for the stop": 890,
	"copies: what was never sent does not count":  729,
	"copies: a node that is down does not count":  1623,
	"3: a heartbeat counts from its answer":       7659,
	"3: a vouch counts from its answer":           1576,
	"4: the guard is told after the heartbeat":    3346,
	"7: a restarted agent forgets its votes":      461,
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
	output, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", dir+"/overlay.json", "-o", dir+"/simulate", "../cmd/simulate").CombinedOutput()
	require.NoError(t, err, string(output))
	return dir + "/simulate"
}

// The search ends at the first seed that fails. `make simulate` shows that all pass otherwise.
func TestEveryWeakenedRuleIsCaught(t *testing.T) {
	t.Parallel()
	simulate := buildWeakened(t)
	for i, w := range weakenings {
		t.Run(w.name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), simulate, "-first", fmt.Sprint(max(firstSeeds[w.name], 1)), "-seeds", "20000")
			cmd.Env = append(os.Environ(), fmt.Sprint("WEAKENING=", i))
			output, _ := cmd.CombinedOutput()
			verdict, _, _ := strings.Cut(string(output), "\n")
			require.Regexp(t, `^seed \d+ fails`, verdict)
			if strings.HasPrefix(w.name, "copies:") {
				require.Contains(t, verdict, "stale data")
			}
			t.Log(verdict)
		})
	}
}
