// Package conformance checks that a driver keeps the contract of package sdk.
//
//	func TestConformance(t *testing.T) {
//		conformance.Test(t, conformance.Build(t, "."),
//			conformance.Sample{Keywords: map[string]string{"path": t.TempDir() + "/link"}})
//	}
//
// The driver's real binary is launched as the agent does it, and each sample is
// really started and stopped on this machine, many times.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/hashicorp/go-hclog"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "passed"
	Failed Verdict = "failed"
	// Skipped is a check that does not apply, or that an earlier failure prevents.
	Skipped Verdict = "skipped"
)

// Result is the outcome of one check.
type Result struct {
	// Type is the sample's, as GROUP.NAME. It is empty for a check of the whole driver.
	Type    string  `json:"type,omitempty"`
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail,omitempty"`
}

// inapplicable is the error of a check that has nothing to do.
type inapplicable string

func (reason inapplicable) Error() string { return string(reason) }

func judge(kind, name string, err error) Result {
	if err == nil {
		return Result{kind, name, Passed, ""}
	}
	if _, skipped := errors.AsType[inapplicable](err); skipped {
		return Result{kind, name, Skipped, err.Error()}
	}
	return Result{kind, name, Failed, err.Error()}
}

type check struct {
	name string
	run  func(*Subject) error
}

// Check checks a driver's schema, and then its conduct with each sample. The
// driver's own lines go to log, which may be nil. If ctx ends, Check stops what
// it has started and returns.
func Check(ctx context.Context, binary string, log hclog.Logger, samples ...Sample) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		s, err := launch(ctx, binary, log)
		defer s.close() // nothing was started
		if !yield(judge("", "handshake", err)) || err != nil {
			return
		}
		for _, c := range []check{{"schema", checkSchema}, {"odd values", checkOddValues}} {
			if !yield(judge("", c.name, c.run(s))) {
				return
			}
		}
		for _, sample := range samples {
			if ctx.Err() != nil || !checkSample(ctx, binary, log, sample, yield) {
				return
			}
		}
	}
}

func checkSample(ctx context.Context, binary string, log hclog.Logger, sample Sample, yield func(Result) bool) bool {
	s, err := launch(ctx, binary, log)
	defer s.close() // a stop that leaves something has failed its check
	if err == nil {
		err = s.adopt(sample)
	}
	if err != nil {
		return yield(judge(sample.Type, "sample", err))
	}
	t, _ := sample.findType(s.Manifest.Description)
	var obstacle error
	checks := checksFor(t)
	if verdict, _ := s.Validate(false); verdict.Replication != "" { // its error fails the first check
		checks = s.checksForReplica(checks, verdict.Replication)
	}
	for i, c := range checks {
		err := obstacle
		if err == nil {
			err = c.run(s)
		}
		result := judge(typeName(t), c.name, err)
		switch {
		case result.Verdict != Failed:
		case i < preconditions:
			obstacle = inapplicable(fmt.Sprintf("%q has to pass first", c.name))
		default:
			if err := s.recover(); err != nil {
				result.Detail += "; the resource may still be there, as stopping it failed: " + err.Error()
				obstacle = inapplicable("the resource could not be stopped")
			}
		}
		if !yield(result) || ctx.Err() != nil {
			return false
		}
	}
	return true
}

// recover stops the resource after a failed check, even one that was interrupted.
func (s *Subject) recover() error {
	defer func(ctx context.Context) { s.ctx = ctx }(s.ctx)
	s.ctx = context.WithoutCancel(s.ctx)
	if err := s.ReplaceDriver(); err != nil {
		return err
	}
	return s.Stop()
}
