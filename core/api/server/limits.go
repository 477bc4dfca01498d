package server

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/client"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// docs/access.md states these limits.
const (
	// maxServices bounds the names in a selector, and the files in a request.
	maxServices = 50_000
	// maxPatterns bounds a selector's globs, each of which is tried on every service,
	// and a command's resources, subsets and tags, each of which is tried on every resource.
	maxPatterns = 100
	maxTerm     = 255
	// maxList and maxText bound all other lists and strings.
	maxList = 1024
	maxText = 4096

	// maxConnections is for users other than root. It is above their limits of calls, whose refusal can say why.
	maxConnections = 256
	// maxDelay is how long a call waits to keep within the rate, before it is refused instead.
	// So a script that makes one call after another is slowed, and never refused.
	maxDelay = 100 * time.Millisecond
	// maxBusy is how many calls of one quota may use a processor at once.
	maxBusy = 2
)

// limits are what each user of a role may ask for.
type limits struct{ requestBytes, callsAtOnce, callsPerSecond int }

func limitsOf(role access.Role) limits {
	switch {
	case role == access.Root:
		return limits{requestBytes: client.MaxRequest, callsAtOnce: 1024, callsPerSecond: 2000}
	case role >= access.Operator:
		return limits{requestBytes: 8 << 20, callsAtOnce: 64, callsPerSecond: 200}
	}
	return limits{requestBytes: 1 << 20, callsAtOnce: 64, callsPerSecond: 200}
}

// quota counts either the reads or the commands of one user.
type quota struct {
	limits
	open atomic.Int64
	rate *rate.Limiter
	// busy is taken to use a processor, and programs to wait for one that the call has started.
	busy, programs *semaphore.Weighted
}

func newQuota(role access.Role) *quota {
	l := limitsOf(role)
	return &quota{limits: l, rate: perSecond(l.callsPerSecond), busy: semaphore.NewWeighted(maxBusy), programs: semaphore.NewWeighted(maxBusy)}
}

// admit counts a call until its context ends, and says when it may begin.
func (q *quota) admit(call context.Context, user string, now time.Time) (begin time.Time, err error) {
	if q.open.Add(1) > int64(q.callsAtOnce) {
		q.open.Add(-1)
		return now, tooMuch("%s has %d calls under way, which is the limit; end some, such as `holdfast mon`, and try again", user,
			q.callsAtOnce)
	}
	reservation := q.rate.ReserveN(now, 1)
	delay := reservation.DelayFrom(now)
	if delay > maxDelay {
		reservation.CancelAt(now)
		q.open.Add(-1)
		return now, tooMuch("%s makes more than %d calls a second; make fewer at once, and try again", user, q.callsPerSecond)
	}
	context.AfterFunc(call, func() { q.open.Add(-1) })
	return now.Add(delay), nil
}

func tooMuch(format string, args ...any) error {
	return status.Errorf(codes.ResourceExhausted, format, args...)
}

// checkSize refuses a request that would cost much more to answer than to send.
func checkSize(request proto.Message) (err error) {
	switch r := request.(type) {
	case *agentv1.Selector:
		return checkSelector(r)
	case *agentv1.ActRequest:
		if len(r.GetResources())+len(r.GetSubsets())+len(r.GetTags()) > maxPatterns {
			return tooMuch("more than %d resources, subsets and tags are named; use a pattern or a group, such as --rid fs", maxPatterns)
		}
	}
	request.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if !field.IsList() {
			err = checkValue(field, value)
			return err == nil
		}
		list, limit := value.List(), maxList
		if field.Kind() == protoreflect.MessageKind { // files
			limit = maxServices
		}
		if list.Len() > limit {
			err = tooMuch("the request has more than %d entries in %q; give them in several commands", limit, field.Name())
		}
		for i := 0; i < list.Len() && err == nil; i++ {
			err = checkValue(field, list.Get(i))
		}
		return err == nil
	})
	return err
}

func checkValue(field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch {
	case field.Kind() == protoreflect.MessageKind:
		return checkSize(value.Message().Interface())
	case field.Kind() == protoreflect.StringKind && len(value.String()) > maxText:
		return tooMuch("the request's %q is longer than %d bytes; check the command's arguments", field.Name(), maxText)
	}
	return nil
}

func checkSelector(selector *agentv1.Selector) error {
	terms, patterns := 0, 0
	for _, list := range selector.GetTerms() {
		for term := range strings.SplitSeq(list, ",") {
			if terms++; strings.ContainsAny(term, "*?[") {
				patterns++
			}
			switch {
			case len(term) > maxTerm:
				return tooMuch("%.40q... is longer than %d bytes, so it is no name or pattern; `holdfast status` lists the services",
					term, maxTerm)
			case patterns > maxPatterns:
				return tooMuch("the selector has more than %d patterns; give fewer, or use --app", maxPatterns)
			case terms > maxServices:
				return tooMuch("the selector has more than %d names; use a pattern, or give them in several commands", maxServices)
			}
		}
	}
	if len(selector.GetApp()) > maxText {
		return tooMuch("--app is longer than %d bytes; check the command's arguments", maxText)
	}
	return nil
}
