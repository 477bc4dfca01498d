package conformance

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// preconditions is how many checks, from the first, must pass before anything is started or stopped.
const preconditions = 2

// checksFor lists checks that each begin and end with the resource stopped.
func checksFor(t sdk.Type) []check {
	if t.Copies {
		t.Copies = false
		return append(checksFor(t), check{"promotion", checkPromotion})
	}
	if t.Stage == sdk.StageJob {
		return []check{
			{"validation", checkValidation}, {"status before a run", checkAnswers}, {"expired grant", checkExpiredRun}, {"repeated runs", checkRuns},
		}
	}
	return []check{
		{"validation", checkValidation},
		{"down before a start", (*Subject).expectStopped},
		{"stop without a start", (*Subject).stopAndVerify},
		{"expired grant", checkExpiredGrant},
		{"repeated starts and stops", checkRepetition},
		{"adoption after a kill", checkAdoption},
		{"optional calls", checkOptionalCalls},
		{"deadlines", checkDeadlines},
		{"kill during a start", checkKilledStart},
		{"stop after a cut", checkCut},
	}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func during(what string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func (s *Subject) expect(want sdk.State) error {
	switch status, err := s.Status(); {
	case err != nil:
		return during("status", err)
	case status.Foreign:
		return fmt.Errorf("the resource is %s and foreign, where it should be %s", status.State, want)
	case status.State != want && status.State != sdk.NotApplicable:
		return fmt.Errorf("the resource is %s, where it should be %s", strings.TrimSuffix(string(status.State)+": "+status.Detail, ": "), want)
	}
	return nil
}

func (s *Subject) expectRunning() error { return s.expect(sdk.Up) }

func (s *Subject) expectStopped() error {
	if pids, err := s.Group().Pids(); err != nil {
		return err
	} else if len(pids) > 0 {
		return fmt.Errorf("the processes %v are left in the resource's group", pids)
	}
	return s.expect(sdk.Down)
}

func (s *Subject) startAndVerify() error {
	return inOrder(func() error { return during("start", s.Start()) }, s.expectRunning)
}

func (s *Subject) stopAndVerify() error {
	return inOrder(func() error { return during("stop", s.Stop()) }, s.expectStopped)
}

// undisturbed runs steps that must not restart the running resource. Of an app,
// the oldest process shows that; other resources may have helpers that come and go.
func (s *Subject) undisturbed(steps ...func() error) error {
	pids, err := s.Group().Pids()
	if err != nil {
		return err
	}
	var oldest procgroup.Process
	for _, pid := range pids {
		if p, err := procgroup.Identify(pid); err == nil && (oldest.Pid == 0 || p.Started < oldest.Started) {
			oldest = p
		}
	}
	if err := inOrder(steps...); err != nil || oldest.Pid == 0 || s.kind().Stage != sdk.StageApp {
		return err
	}
	if alive, err := oldest.Alive(); err != nil || alive {
		return err
	}
	return fmt.Errorf("the resource was disturbed: its process %d has ended", oldest.Pid)
}

func (s *Subject) kind() sdk.Type {
	t, _ := Sample{Type: s.Resource.Group() + "." + s.Resource.Type}.findType(s.Manifest.Description)
	return t
}

func checkValidation(s *Subject) error {
	away, awayErr := s.Validate(false)
	again, againErr := s.Validate(false)
	here, hereErr := s.Validate(true)
	if err := errors.Join(awayErr, againErr, hereErr); err != nil {
		return err
	}
	var found findings
	found.unless(reflect.DeepEqual(away, again), "two validations of one resource differ")
	checkProblems(&found, s.kind(), here)
	refused := here
	if away.Failed() {
		refused = away
	}
	for _, p := range refused.Problems {
		found.unless(p.Warning, "the sample is refused: %s: %s", p.Keyword, p.Message)
	}
	for _, claim := range append(away.Claims, here.Claims...) {
		kind, name, _ := strings.Cut(string(claim), ":")
		found.unless(kind != "" && name != "", "the claim %q is not KIND:NAME", claim)
	}
	for _, cut := range here.Cuts {
		found.unless(cut.Address.IsValid() != (cut.ProcessGroup != ""), "a cut must set exactly one field")
	}
	return found.err()
}

func expired() sdk.Grant {
	return sdk.Grant{FencingToken: 1, LeaseDeadline: boottime.Now().Add(-time.Millisecond)}
}

func expectRefusal(err error) error {
	if errors.Is(err, sdk.ErrLeaseEnded) {
		return nil
	}
	return errors.Join(errors.New("a call after the lease's deadline was not refused for that reason"), err)
}

func checkExpiredGrant(s *Subject) error {
	return inOrder(func() error {
		return expectRefusal(s.do(func(ctx context.Context) error { return s.Driver.Start(ctx, s.Resource, expired()) }))
	}, s.expectStopped)
}

func checkRepetition(s *Subject) error {
	cycle := func() error {
		s.Grant.FencingToken++
		return inOrder(
			s.startAndVerify,
			func() error { return during("starting what runs", s.undisturbed(s.startAndVerify)) },
			s.stopAndVerify,
			func() error { return during("stopping what is stopped", s.stopAndVerify()) },
		)
	}
	return inOrder(cycle, cycle)
}

func checkAdoption(s *Subject) error {
	return inOrder(s.startAndVerify, func() error {
		return during("under a new driver process", inOrder(
			func() error { return s.undisturbed(s.ReplaceDriver, s.expectRunning, s.startAndVerify) },
			s.ReplaceDriver, s.stopAndVerify,
		))
	})
}

func checkOptionalCalls(s *Subject) error {
	var steps []func() error
	if s.Manifest.Offers(sdk.CallWatch) {
		steps = append(steps, func() error {
			if _, err := s.Watch(); !errors.Is(err, errWatchEnded) { // a type may have nothing to watch
				return during("watch", err)
			}
			return nil
		})
	}
	if s.Manifest.Offers(sdk.CallInfo) {
		steps = append(steps, func() error {
			_, err := s.Info()
			return during("info", err)
		})
	}
	if s.Manifest.Offers(sdk.CallReload) {
		steps = append(steps, func() error {
			return during("reload", s.do(func(ctx context.Context) error { return s.Driver.Reload(ctx, s.Resource, s.Resource, s.grant()) }))
		})
	}
	if len(steps) == 0 {
		return inapplicable("the driver offers no watch, info or reload")
	}
	// A new driver process ends the watch.
	steps = append(steps, s.expectRunning, s.ReplaceDriver)
	return inOrder(s.startAndVerify, func() error { return s.undisturbed(steps...) }, s.stopAndVerify)
}

// moments times a start, and returns points early, halfway and late in one.
func (s *Subject) moments() ([]time.Duration, error) {
	began := time.Now()
	if err := s.Start(); err != nil {
		return nil, during("start", err)
	}
	whole := time.Since(began)
	return []time.Duration{whole / 8, whole / 2, whole * 7 / 8}, s.stopAndVerify()
}

// checkDeadlines cuts calls short. The stop that follows waits for its turn, so
// it fails if the driver goes on for so long that it is ended.
func checkDeadlines(s *Subject) error {
	moments, err := s.moments()
	if err != nil {
		return err
	}
	hurry := func(limit time.Duration, call func(context.Context) error) {
		ctx, cancel := context.WithTimeout(s.ctx, limit)
		defer cancel()
		_ = call(ctx) // either outcome is in order
	}
	for _, limit := range moments {
		hurry(limit, func(ctx context.Context) error { return s.Driver.Start(ctx, s.Resource, s.grant()) })
		if err := s.stopAndVerify(); errors.Is(err, sdk.ErrDriverGone) {
			return errors.New("a start went on long after its deadline, so the driver was ended")
		} else if err != nil {
			return during(fmt.Sprintf("after a start that had only %s", limit), err)
		}
	}
	return inOrder(s.startAndVerify, func() error {
		hurry(moments[0], func(ctx context.Context) error { return s.Driver.Stop(ctx, s.Resource) })
		return during("after a stop that was cut short", s.stopAndVerify())
	})
}

// checkKilledStart has a new driver process undo a start, or finish it, as the agent would.
func checkKilledStart(s *Subject) error {
	moments, err := s.moments()
	if err != nil {
		return err
	}
	for i, moment := range moments {
		kill := time.AfterFunc(moment, s.Driver.Kill)
		_ = s.Start() // either outcome is in order
		kill.Stop()
		steps := []func() error{s.ReplaceDriver, s.stopAndVerify}
		if i == 1 {
			steps = []func() error{s.ReplaceDriver, s.startAndVerify, s.stopAndVerify}
		}
		if err := inOrder(steps...); err != nil {
			return during(fmt.Sprintf("after a kill %s into a start", moment), err)
		}
	}
	return nil
}

// checkCut does to process groups what the guard does when a lease ends.
func checkCut(s *Subject) error {
	v, err := s.Validate(true)
	if err != nil {
		return err
	}
	steps := []func() error{s.startAndVerify, s.ReplaceDriver}
	groups := 0
	for _, cut := range v.Cuts {
		if group := procgroup.Open(cut.ProcessGroup); cut.ProcessGroup != "" {
			groups++
			steps = append(steps, group.Kill, func() error { return s.do(group.WaitEmpty) })
		}
	}
	if groups == 0 {
		return inapplicable("the resource names no process group to cut")
	}
	if v.Contained && groups == len(v.Cuts) {
		steps = append(steps, func() error {
			status, err := s.Status()
			if err == nil && status.State == sdk.Up {
				return errors.New("the resource is said to be contained, but is still up after its cuts")
			}
			return during("status", err)
		})
	}
	return inOrder(append(steps, s.stopAndVerify, s.startAndVerify, s.stopAndVerify)...)
}

func checkAnswers(s *Subject) error {
	_, err := s.Status()
	return err
}

func checkExpiredRun(s *Subject) error {
	return expectRefusal(s.do(func(ctx context.Context) error { return s.Driver.Run(ctx, s.Resource, expired()) }))
}

func checkRuns(s *Subject) error {
	run := func() error {
		return during("run", s.do(func(ctx context.Context) error { return s.Driver.Run(ctx, s.Resource, s.grant()) }))
	}
	return inOrder(run, run, s.ReplaceDriver, func() error { return checkAnswers(s) }, run, s.Stop)
}
