package conformance

import (
	"context"
	"fmt"

	"github.com/holdfast-ha/holdfast/sdk"
)

// ReadCopy calls [sdk.Replicator.ReadCopy].
func (s *Subject) ReadCopy() (sdk.Copy, error) {
	return ask(s, func(ctx context.Context) (sdk.Copy, error) { return s.Driver.ReadCopy(ctx, s.Resource) })
}

// Promote calls [sdk.Replicator.Promote] with the subject's grant.
func (s *Subject) Promote() (sdk.Copy, error) {
	return ask(s, func(ctx context.Context) (sdk.Copy, error) { return s.Driver.Promote(ctx, s.Resource, s.grant()) })
}

// checkPromotion requires that a copy remembers each owner, even if its driver is killed at once.
func checkPromotion(s *Subject) error {
	ahead := func(what string, call func() (sdk.Copy, error)) func() error {
		return func() error {
			found, err := call()
			if owner := (sdk.Version{Cluster: s.Grant.Cluster, Token: s.Grant.FencingToken}); err == nil && !found.Ahead.SameOwner(owner) {
				err = fmt.Errorf("the copy is ahead under the fencing token %d, and not %d", found.Ahead.Token, owner.Token)
			}
			return during(what, err)
		}
	}
	next := func() error {
		s.Grant.Cluster = "conformance"
		s.Grant.FencingToken++
		return nil
	}
	late := func() error {
		_, err := ask(s, func(ctx context.Context) (sdk.Copy, error) { return s.Driver.Promote(ctx, s.Resource, expired()) })
		return expectRefusal(err)
	}
	return inOrder(late, next, ahead("promote", s.Promote), ahead("a second promote", s.Promote),
		next, ahead("promote", s.Promote), s.ReplaceDriver, ahead("reading the copy", s.ReadCopy))
}
