package instance

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// recordKeeping tracks an instance's [port.Record]. Nothing starts before the guard has it.
type recordKeeping struct {
	recorded recordState
	// recording is on its way to the guard.
	recording *recordState
	// uncertain is set if the last attempt failed, and may or may not have had effect.
	uncertain bool
	recordAt  boottime.Time
	// failingSince is set until a record has been written again, and unrecordable says why once that has lasted.
	failingSince boottime.Time
	unrecordable string
}

// recordTrial is how often a node that could not write a record tries whether it can again.
const recordTrial = time.Second

type recordState struct {
	exists, armed bool
	token         cluster.Token
	progress      runner.Progress
}

// adopt takes over what an earlier run left running, or stops it if the lease has ended.
func (in *instance) adopt(record *port.Record) {
	s := in.set
	in.token = record.Token
	in.runner.Adopt(s.Now(), record.Saved, record.Armed)
	in.recorded = recordState{exists: true, armed: record.Armed, token: record.Token, progress: in.runner.Progress()}
	if !s.member.Leased() {
		in.runner.Interrupt(s.Now())
	}
}

// recordedAs reports whether the guard's record covers what the runner may start.
func (in *instance) recordedAs(armed bool) bool {
	holds := func(state recordState) bool {
		return state.exists && state.progress.Footprint == in.runner.Progress().Footprint &&
			(!armed || state.armed && state.token == in.token)
	}
	return !in.uncertain && holds(in.recorded) && (in.recording == nil || holds(*in.recording))
}

func (in *instance) record(want runner.Want) {
	s := in.set
	if in.runner.Spec() == nil || in.recording != nil {
		return
	}
	wanted := recordState{armed: in.admitted || !in.idle()}
	standby := want.Mode != runner.Off && slices.ContainsFunc(in.runner.Spec().Resources, func(r spec.Resource) bool { return r.Standby })
	trial := in.failingSince != 0 && !in.uncertain && want.Mode != runner.Off && !in.recorded.exists
	if wanted.armed || standby || trial || !in.runner.Empty() {
		wanted.exists, wanted.token, wanted.progress = true, in.token, in.runner.Progress()
	}
	if wanted == in.recorded && !in.uncertain || !in.due(in.recordAt) {
		return
	}
	var record *port.Record
	if wanted.exists {
		record = &port.Record{Armed: wanted.armed, Token: in.token, Saved: in.runner.Save()}
		if wanted.armed {
			record.Cuts = in.runner.Holdings().Cuts
		}
	}
	in.recording = &wanted
	s.Ports.Guard.Record(in.path, record, func(err error) {
		s.Handle(func() {
			if in.recording, in.uncertain = nil, err != nil; err == nil {
				in.recorded = wanted
			}
			switch {
			case err != nil:
				in.recordFailed(err, trial && !wanted.armed && !standby)
			case wanted.exists:
				in.failingSince, in.unrecordable = 0, ""
			case in.unrecordable != "":
				in.recordAt = s.Now().Add(recordTrial)
			}
			in.touch()
		})
	})
}

// recordFailed has a record tried again. What a mere trial may have left is removed at once.
func (in *instance) recordFailed(err error, trial bool) {
	s := in.set
	if in.failingSince == 0 {
		in.failingSince = s.Now()
		s.Log.Error("cannot record a service with the guard", "service", in.path, "error", err)
	}
	if in.unrecordable == "" && (sdk.IsCondition(err) || s.Now().Sub(in.failingSince) >= s.Config.Lease) {
		in.unrecordable = cluster.Shorten("its record for the guard cannot be written: " + err.Error())
	}
	if !trial || in.unrecordable == "" {
		in.recordAt = s.Now().Add(s.Retry())
	}
}
