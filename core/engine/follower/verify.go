package follower

import (
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// Suspect asks for a verification that begins no earlier than now.
func (f *Follower) Suspect() {
	f.wantVerify = true
	f.Again()
}

// VerifySoon asks for a verification at the usual pace, for a caller that asks in every round.
func (f *Follower) VerifySoon() {
	f.wantVerify = true
	f.Due(max(f.verifyAt, f.Now()+1))
}

// verify reads through Raft's log. It is repeated until an answer to one that began
// after the last suspicion has come, since any one may be stuck on a dead leader.
func (f *Follower) verify() {
	f.verifyNumber++
	number, asked := f.verifyNumber, f.Now()
	before := f.knowledge()
	armsVoter := f.listener.Verifying()
	f.wantVerify = false
	f.verifyPause = min(max(2*f.verifyPause, f.Retry()), f.Interval())
	f.verifyAt = f.Now().Add(f.verifyPause)
	f.Due(f.verifyAt)
	prefixes := []kv.Key{kv.Live, kv.ChangeLogs, kv.ShardVersions}
	f.Ports.Consul.Read(prefixes, kv.Logged, f.Timeout(), loop.Then(f.Loop, func(entries []kv.Entry, err error) {
		if number <= f.answered {
			return
		}
		if f.lastError = err; err != nil {
			f.listener.Failed(err)
			f.wantVerify = f.wantVerify || number == f.verifyNumber
			return
		}
		f.answered, f.verifyPause = number, 0
		live := view.ReadLive(entries)
		if !f.sameCluster(before, &live, entries) {
			return
		}
		f.telling.found(before.told, asked)
		f.verifyAt = min(f.verifyAt, asked.Add(f.Retry()/4))
		f.takeVerified(live, entries, armsVoter())
		f.freshAt = asked
	}))
}

func (f *Follower) takeVerified(live view.Live, entries []kv.Entry, arm bool) {
	if !f.verified {
		f.listener.Began()
	}
	if !f.verified || arm {
		f.verified, f.floor = true, kv.Newest(entries)
		f.listener.Review()
	}
	if live.Follows(&f.view.Live) {
		f.takeLive(live)
	} else if f.peers.large {
		f.takeLive(f.view.Live.With(live)) // a poll has overtaken it, for some members
	}
	f.sawChangeLogs(entries)
	if arm {
		f.listener.ArmVoter(live)
	}
}
