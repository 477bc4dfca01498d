package fencing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// In a pair, Consul has no quorum without the partner. So the proof comes first, under no lock,
// and the eviction follows once this node is the only server. Of two nodes that fence each other,
// at most one hears its device confirm it.

// headStart lets one node's device switch the other off before that begins the same.
const headStart = 5 * time.Second

// partnerWatch is what this node does about one epoch of its partner.
type partnerWatch struct {
	epoch cluster.Epoch
	boot  string
	// polls are by device, and last for one silence.
	polls map[string]*powerPoll
	// job is the attempt to fence it, and loss the proof once there is one.
	job  *fenceJob
	loss *port.Loss
	// restarting is set while Consul is being made the only server.
	restarting bool
	// endedAt is when it was first seen to have left.
	endedAt boottime.Time
	// err is why the last step failed. The next waits for retryAt.
	err     error
	retryAt boottime.Time
	// waiting are operators' commands.
	waiting []func(error)
	told    string
}

// powerPoll is what one device says of a silent partner.
type powerPoll struct {
	running bool
	nextAt  boottime.Time
	// answersSince is 0 until the device answers, and after a failure.
	answersSince boottime.Time
	off          bool
	err          error
}

// suspicion is the silence after which the devices are asked about the partner: one missed call.
func (f *Fencer) suspicion() time.Duration { return f.Interval() * 3 / 2 }

// WatchPartner has this node go on alone if its partner has left, or is proved off.
func (f *Fencer) WatchPartner() {
	if f.Ports.Server == nil {
		return
	}
	name := f.member.ReadyWithout()
	partner, known := f.view().Live.Member(cmp.Or(name, f.member.Seating().Loss.Node))
	w, trouble := f.watchOf(partner), ""
	switch {
	case !known:
	case w.restarting || f.member.Seating().Loss.Proves(partner.Member):
		trouble = "this node restarts Consul as its only server, to carry on without " + partner.Node
	case !partner.Live():
		if w.answer(nil); name != "" {
			f.followLeave(w, partner)
		}
	case name != "" && w.loss == nil && w.job == nil && f.member.Released(partner.Member):
		f.followLeave(w, partner)
	case name == "":
		w.answer(errors.New("this node can no longer carry on alone; see `holdfast status`"))
	case w.loss != nil:
		trouble = f.goAlone(w, *w.loss)
	case w.job != nil:
		trouble = f.followJob(w, partner)
	default:
		w.endedAt = 0
		trouble = f.judgeSilence(w, partner)
	}
	if f.member.SetPartnerTrouble(trouble); trouble != w.told {
		if w.told = trouble; trouble != "" {
			f.writer.Event(cluster.Event{Kind: cluster.EventFence, Message: trouble})
		}
		f.Ports.Observer.Changed()
	}
}

func (f *Fencer) watchOf(partner view.Member) *partnerWatch {
	if w := f.partner; partner.Member != nil && (w.epoch != partner.Epoch || w.boot != partner.Boot) && !w.restarting {
		w.answer(errors.New("it has rejoined meanwhile"))
		f.partner = &partnerWatch{epoch: partner.Epoch, boot: partner.Boot}
	}
	return f.partner
}

func (w *partnerWatch) answer(err error) {
	waiting := w.waiting
	w.waiting = nil
	for _, done := range waiting {
		done(err)
	}
}

// followLeave needs no proof: a node that has left or rests is not ready, and cannot go on alone itself.
// The pause lets this node take what the partner has handed over, while that one's Consul still runs.
func (f *Fencer) followLeave(w *partnerWatch, partner view.Member) {
	if !f.member.Seating().Shared || !f.member.Released(partner.Member) {
		return
	}
	if w.endedAt = cmp.Or(w.endedAt, f.Now()); f.Due(w.endedAt.Add(min(f.Interval(), time.Second))) {
		f.goAlone(w, port.Loss{Node: partner.Node, Epoch: partner.Epoch, Boot: partner.Boot})
	}
}

func (f *Fencer) goAlone(w *partnerWatch, loss port.Loss) (trouble string) {
	if !f.Due(w.retryAt) {
		return fmt.Sprintf("this node cannot restart Consul to carry on without %s: %v; it keeps trying", loss.Node, w.err)
	}
	w.restarting = f.member.GoAlone(loss, func(err error) {
		if w.restarting = false; err != nil {
			w.err, w.retryAt = err, f.Now().Add(fenceRetry)
			w.answer(err)
		}
	})
	if w.restarting {
		f.Again()
	}
	return w.told
}

// judgeSilence fences a partner that is off at once. One that has power gets its lease, and then the head start that is its due.
func (f *Fencer) judgeSilence(w *partnerWatch, partner view.Member) (trouble string) {
	heard := f.member.LastHeard(partner.Node)
	if calledAt, returning := f.member.Returning(partner.Node); returning {
		heard = max(heard, calledAt)
	}
	if !f.Due(heard.Add(f.suspicion())) {
		w.polls, w.err = nil, nil
		return ""
	}
	length := max(f.Config.Lease, time.Duration(partner.Terms.Lease))
	lapse := heard.Add(length + lease.Margin(length))
	levels, doubt := f.trustedLevels(partner.Node, spec.ProofDevice)
	answersSince, off, err := w.read(levels)
	// After an outage of the whole network the devices answer again, and so will the partner in a moment.
	from := max(lapse, answersSince.Add(length/3))
	due := answersSince != 0 && (off || f.Due(from) && f.Due(from.Add(f.headStartOf(partner.Node, length))))
	if due && f.Due(w.retryAt) && !w.polling() {
		f.fencePartner(w, partner, "")
		return w.told
	}
	for _, device := range slices.Concat(levels...) {
		f.pollPower(w, partner.Node, device, due && f.Now() >= w.retryAt)
	}
	const waits = "nothing starts or moves. If it is off, run `holdfast node confirm-down %[1]s`"
	switch err = cmp.Or(w.err, err, doubt); {
	case !f.Due(lapse):
		return ""
	case err != nil && (answersSince == 0 || w.err != nil):
		const failed = "%s is silent and cannot be fenced, which is tried again; " + waits + ". The cause: %[2]v"
		return cluster.Shorten(fmt.Sprintf(failed, partner.Node, err))
	case len(levels) == 0:
		return fmt.Sprintf("%s is silent and has no fence device, so "+waits, partner.Node)
	}
	return partner.Node + " is silent, and this node is about to fence it"
}

// headStartOf is how long this node leaves the partner to fence it first. The one that runs more does not wait.
// Two views may differ about that, so the order of the names keeps the two apart whatever they believe.
func (f *Fencer) headStartOf(partner string, length time.Duration) time.Duration {
	lead, steps := 0, 0
	for service := range f.view().Services {
		for _, slot := range service.Slots {
			if slot.Held() && slot.Owner == partner {
				lead++
			} else if slot.Held() && slot.Owner == f.Config.Name {
				lead--
			}
		}
	}
	if lead > 0 {
		steps += 2
	}
	if partner < f.Config.Name {
		steps++
	}
	return time.Duration(steps) * (headStart + lease.Interval(length)) // the two last heard each other up to an interval apart
}

// read says since when all devices of some level have answered, and whether they call the partner off.
func (w *partnerWatch) read(levels [][]spec.FenceDevice) (answersSince boottime.Time, off bool, err error) {
	for _, level := range levels {
		since, answers, allOff := boottime.Time(0), true, true
		for _, device := range level {
			poll := cmp.Or(w.polls[device.Name], &powerPoll{})
			since, err = max(since, poll.answersSince), cmp.Or(err, poll.err)
			answers, allOff = answers && poll.answersSince != 0, allOff && poll.off
		}
		if answers {
			answersSince, off = min(cmp.Or(answersSince, since), since), off || allOff
		}
	}
	return answersSince, off, err
}

// polling reports whether a device that answers is busy. Some take one session at a time.
func (w *partnerWatch) polling() bool {
	for _, poll := range w.polls {
		if poll.running && poll.answersSince != 0 {
			return true
		}
	}
	return false
}

func (f *Fencer) pollPower(w *partnerWatch, target string, device spec.FenceDevice, holdBack bool) {
	if w.polls == nil {
		w.polls = map[string]*powerPoll{}
	}
	poll := cmp.Or(w.polls[device.Name], &powerPoll{})
	if w.polls[device.Name] = poll; poll.running || holdBack || !f.Due(poll.nextAt) {
		return
	}
	poll.running = true
	f.Ports.Host.CheckFence(target, device, func(err error) {
		f.Handle(func() {
			off := errors.Is(err, port.ErrTargetOff)
			if err != nil && !off {
				*poll = powerPoll{err: err, nextAt: f.Now().Add(fenceRetry)}
				return
			}
			*poll = powerPoll{answersSince: cmp.Or(poll.answersSince, f.Now()), off: off, nextAt: f.Now().Add(f.Interval())}
		})
	})
}

func (f *Fencer) fencePartner(w *partnerWatch, partner view.Member, by string) {
	if w.job == nil && w.loss == nil {
		w.job = &fenceJob{need: spec.ProofDevice, began: f.Now(), by: by}
		f.writer.Event(cluster.Event{Kind: cluster.EventFence, Message: "fencing " + partner.Node, By: by})
		f.runDevices(partner.Node, w.job)
	}
}

// followJob takes the device's word once the partner has fallen silent too.
func (f *Fencer) followJob(w *partnerWatch, partner view.Member) (trouble string) {
	job := w.job
	if job.ended == 0 {
		return w.told
	}
	if heard := f.member.LastHeard(partner.Node); job.err == nil && !f.Due(heard.Add(f.suspicion())) {
		if heard < job.ended.Add(f.Config.Lease) {
			return w.told
		}
		job.err = errStillRunning(job.how)
		f.doubtLevel(partner.Node, job.level)
	}
	f.Again()
	if w.job = nil; job.err != nil {
		w.polls, w.err, w.retryAt = nil, job.err, f.Now().Add(fenceRetry)
		w.answer(job.err)
		return w.told
	}
	w.retryAt = 0
	w.loss = &port.Loss{Node: partner.Node, Epoch: w.epoch, Boot: w.boot, Proof: spec.ProofDevice, How: job.how, By: job.by}
	return w.told
}

// livePartner is the target of an operator's command, if that is a partner which this node could do without.
func (f *Fencer) livePartner(target string) (view.Member, bool) {
	partner, known := f.view().Live.Member(target)
	return partner, known && partner.Live() && f.member.ReadyWithout() == target
}

// ConfirmDown takes an operator's word that a node is off.
func (f *Fencer) ConfirmDown(target, by string, done func(error)) {
	partner, isPartner := f.livePartner(target)
	if !isPartner {
		f.member.ConfirmDown(target, by, done)
		return
	}
	f.Handle(func() {
		if f.member.Hears(target) {
			done(fmt.Errorf("%s is not down: %s has heard from it within its lease", target, f.Config.Name))
			return
		}
		w := f.watchOf(partner)
		w.waiting, w.retryAt = append(w.waiting, done), 0
		w.loss = cmp.Or(w.loss, &port.Loss{Node: target, Epoch: w.epoch, Boot: w.boot, Proof: spec.ProofOperator, By: by})
	})
}

// proposeLoss records what this node proved while Consul could not, in this boot or an earlier one.
func (f *Fencer) proposeLoss(b *writer.Batch) {
	loss := f.member.Seating().Loss
	partner, known := f.view().Live.Member(loss.Node)
	if !known || !loss.Proves(partner.Member) {
		return
	}
	verb, reason, message := command.NodeFence, "it was fenced", fmt.Sprintf("fenced %s: %s", loss.Node, loss.How)
	if loss.Proof == spec.ProofOperator {
		verb, reason, message = command.NodeConfirmDown, "an operator confirmed it down", loss.Node+" is confirmed down"
	}
	p := f.member.Evict(partner, cluster.Eviction{Reason: reason, Proof: loss.Proof})
	p.Events = append(p.Events, cluster.Event{Kind: cluster.EventFence, Message: message, By: loss.By})
	if loss.By != "" {
		p.Ops = append(p.Ops, verb.Ended(f.view(), loss.Node, loss.By, time.Time{}, nil)...)
	}
	b.Propose(p)
}
