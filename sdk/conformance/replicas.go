package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// ReadReplica calls [sdk.Promoter.ReadReplica].
func (s *Subject) ReadReplica() (sdk.Replica, error) {
	return ask(s, func(ctx context.Context) (sdk.Replica, error) { return s.Driver.ReadReplica(ctx, s.Resource) })
}

// MakePrimary tells the driver that this node is the primary under the subject's grant, and promotes it to run alone.
func (s *Subject) MakePrimary() error {
	t := &s.Resource.Topology
	t.Serial, t.Primary, t.Token = t.Serial+1, s.Resource.Node, s.Grant.FencingToken
	return s.do(func(ctx context.Context) error {
		return errors.Join(s.Driver.Inform(ctx, s.Resource), s.Driver.PromoteReplica(ctx, s.Resource, s.grant(), nil))
	})
}

// Demote calls [sdk.Promoter.Demote].
func (s *Subject) Demote() error {
	return s.do(func(ctx context.Context) error { return s.Driver.Demote(ctx, s.Resource) })
}

// checksForReplica gives a promotable resource a cluster of one node, and data if it has none.
func (s *Subject) checksForReplica(checks []check, replication sdk.Replication) []check {
	s.Grant.Cluster, s.Resource.Standby = "conformance", true
	s.Resource.Topology = sdk.Topology{
		Serial: 1, Cluster: s.Grant.Cluster, Members: []sdk.Member{{Node: s.Resource.Node, Address: "127.0.0.1", Live: true}},
	}
	made := false
	provision := func(s *Subject) error {
		found, err := s.ReadReplica()
		if err != nil || found.State != sdk.CopyBlank {
			return err
		}
		return s.do(func(ctx context.Context) (err error) {
			made, err = s.Driver.Provision(ctx, s.Resource, true)
			return err
		})
	}
	unprovision := func(s *Subject) error {
		if !made {
			return inapplicable("the kit has made no data")
		}
		if err := s.do(func(ctx context.Context) error { return s.Driver.Unprovision(ctx, s.Resource, true) }); err != nil {
			return err
		}
		return s.expectReplica("blank", func(c sdk.Replica) bool { return c.State == sdk.CopyBlank })
	}
	return append(slices.Insert(slices.Clone(checks), preconditions, check{"provisioning", provision}),
		check{"roles", func(s *Subject) error { return checkRoles(s, replication) }},
		check{"a primary starts as a replica", checkRestartedPrimary}, check{"unprovisioning", unprovision})
}

func (s *Subject) expectReplica(what string, holds func(sdk.Replica) bool) error {
	found, err := s.ReadReplica()
	if err == nil && !holds(found) {
		err = fmt.Errorf("the copy should be %s, and is %s, as a %s under the fencing token %d",
			what, found.State, found.Role, found.Version.Token)
	}
	return during("reading the replica", err)
}

// expectPrimary holds both calls that tell the role to it.
func (s *Subject) expectPrimary(primary bool) func() error {
	return func() error {
		status, err := s.Status()
		if err != nil {
			return during("status", err)
		}
		what := map[bool]string{true: "the primary", false: "no primary"}[primary]
		if status.Primary != primary {
			return errors.New("its status should show " + what)
		}
		return s.expectReplica(what, func(c sdk.Replica) bool { return (c.Role == sdk.RolePrimary) == primary })
	}
}

func (s *Subject) promoteAnew() error {
	s.Grant.FencingToken++
	return inOrder(func() error { return during("promote", s.MakePrimary()) }, s.expectPrimary(true))
}

func checkRoles(s *Subject, replication sdk.Replication) error {
	demote := func() error { return during("demote", s.Demote()) }
	detach := func() error {
		return during("detach", s.do(func(ctx context.Context) error { return s.Driver.Detach(ctx, s.Resource) }))
	}
	late := func() error {
		return expectRefusal(s.do(func(ctx context.Context) error { return s.Driver.PromoteReplica(ctx, s.Resource, expired(), nil) }))
	}
	var confirmed sdk.Version
	confirm := func() (err error) {
		if replication == sdk.Scored {
			return nil
		}
		confirmed, err = ask(s, func(ctx context.Context) (sdk.Version, error) {
			return s.Driver.Confirm(ctx, s.Resource, s.grant(), nil)
		})
		if err == nil && confirmed.Token != s.Grant.FencingToken {
			err = fmt.Errorf("its version has the fencing token %d, and not %d", confirmed.Token, s.Grant.FencingToken)
		}
		return during("confirm", err)
	}
	remembers := func() error {
		return s.expectReplica("whole, with all that it had as the primary", func(c sdk.Replica) bool {
			return c.State == sdk.CopyWhole && c.Version.Includes(confirmed, s.Grant.Cluster)
		})
	}
	return inOrder(
		detach, demote, s.startAndVerify, s.expectPrimary(false), late, s.expectPrimary(false), detach,
		s.promoteAnew, func() error { return during("a second promote", s.MakePrimary()) },
		s.ReplaceDriver, s.expectPrimary(true), confirm,
		demote, demote, s.expectPrimary(false), detach, s.startAndVerify, s.expectPrimary(false), s.ReplaceDriver, remembers,
		s.promoteAnew, demote, s.stopAndVerify,
	)
}

// checkRestartedPrimary is the order after a crash of the agent, which may have lost its records.
func checkRestartedPrimary(s *Subject) error {
	return inOrder(s.startAndVerify, s.promoteAnew, s.ReplaceDriver, s.startAndVerify, s.expectPrimary(false),
		s.promoteAnew, s.stopAndVerify, s.startAndVerify, s.expectPrimary(false), s.stopAndVerify)
}
