package managed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	reconcileInterval = time.Second
	reconcileTimeout  = 3 * time.Second
	roundsPerCall     = 3
	// quietBeforeRestart lets the failovers that follow a revocation finish before Consul restarts.
	quietBeforeRestart = 2 * time.Second

	serfAlive       = 1
	anonymousToken  = "00000000-0000-0000-0000-000000000002"
	managementRules = "global-management"
	// DNS has no token, and is to find the services.
	catalogPolicy = "holdfast-catalog-read"
	catalogRules  = `node_prefix "" { policy = "read" }` + "\n" + `service_prefix "" { policy = "read" }`
)

// reconciling is what one round leaves for the next.
type reconciling struct {
	rounds      int
	asked       int
	catalogOpen bool
	last        string
	lastSince   time.Time
}

func (k *Keeper) reconcile(ctx context.Context) {
	var t reconciling
	for ; ctx.Err() == nil; _ = sleep.For(ctx, reconcileInterval) {
		round, cancel := context.WithTimeout(ctx, reconcileTimeout)
		k.complain("cannot let a former server in again", k.readmit(round))
		switch standing, err := k.Standing(round); {
		case err != nil:
		case standing.InTouch:
			k.complain("cannot tend Consul", k.govern(round, standing, &t))
			// One that is shut out may have been told that this node is off, and run a Consul of its own.
			if t.rounds++; t.rounds%roundsPerCall == 0 {
				k.catchUp(round, &t, func(p Party) bool { return p.ShutOut })
			}
		default:
			t.catalogOpen = false
			k.catchUp(round, &t, func(Party) bool { return true })
		}
		cancel()
	}
}

// catchUp is for a node that may have missed a Consul membership, without which Consul will not talk to it.
func (k *Keeper) catchUp(ctx context.Context, t *reconciling, ask func(Party) bool) {
	others := slices.DeleteFunc(slices.Clone(k.Membership().Nodes), func(p Party) bool { return p.Key == k.public || !ask(p) })
	if len(others) == 0 {
		return
	}
	t.asked++
	other := others[t.asked%len(others)]
	ctx, cancel := context.WithTimeout(ctx, reconcileInterval)
	defer cancel()
	membership, err := k.Ask(ctx, other)
	if err != nil { // the details of a silence differ from one try to the next
		cause, _, _ := strings.Cut(err.Error(), ": ")
		err = errors.New(cause)
	}
	if k.complain("cannot ask "+other.Name+" for news of Consul", err); err != nil {
		return
	}
	k.adopt(membership)
	// By itself, Consul tries a failed member only twice a minute.
	_, _ = k.client.Raw().Write("/v1/agent/join/"+other.gossipAddress(), nil, nil, new(api.WriteOptions).WithContext(ctx))
}

// govern takes the next step, if this is the first live node. Each is safe for two at once.
func (k *Keeper) govern(ctx context.Context, standing Standing, t *reconciling) error {
	if err := os.Remove(k.path(foundingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parties := k.Membership().Nodes
	first := slices.IndexFunc(parties, func(p Party) bool { return standing.Live[p.Name] && standing.Allowed[p.Key] && !p.ShutOut })
	if first < 0 || parties[first].Key != k.public {
		return nil
	}
	was, s, err := k.survey(ctx)
	switch {
	case err != nil:
		return err
	case was.lost:
		return k.write(ctx, was, was.Membership)
	case !t.catalogOpen:
		err = k.openCatalog(ctx)
		t.catalogOpen = err == nil
	}
	next := s.next()
	if next.what != t.last {
		t.last, t.lastSince = next.what, time.Now()
		k.Log.Info(cmp.Or(next.what, "Consul is settled"))
	}
	if k.applied.Load() < was.Serial || next.replaceSecrets && time.Since(t.lastSince) < quietBeforeRestart {
		return err
	}
	if slices.ContainsFunc(was.Nodes, func(p Party) bool { return !s.Allowed[p.Key] }) {
		return k.Expel(ctx)
	}
	return errors.Join(err, k.take(ctx, was, next))
}

func (k *Keeper) survey(ctx context.Context) (was original, s situation, err error) {
	options := new(api.QueryOptions).WithContext(ctx)
	// Raft is read first: a server gets its seat after the Consul membership has named it.
	raft, err := k.client.Operator().RaftGetConfiguration(options)
	if err != nil {
		return was, s, err
	}
	gossiping, err := gossipOf(ctx, k.client)
	if err != nil {
		return was, s, err
	}
	if was, err = k.read(ctx); err != nil {
		return was, s, err
	}
	s = situation{membership: was.Membership, seats: map[string]seat{}, gossiping: gossiping}
	for _, server := range raft.Servers {
		s.seats[server.ID] = seat{voter: server.Voter, leader: server.Leader}
	}
	s.Standing, err = k.Standing(ctx)
	return was, s, err
}

func (k *Keeper) take(ctx context.Context, was original, next step) error {
	options := new(api.WriteOptions).WithContext(ctx)
	if next.unseat != "" {
		// A server that is away may have no seat.
		if err := k.client.Operator().RaftRemovePeerByID(next.unseat, options); err != nil && !strings.Contains(err.Error(), "not found") {
			return err
		}
	}
	membership := was.next()
	var unchanged []*api.KVPair
	switch {
	case next.promote != nil || next.demote.Server:
		for _, p := range next.promote {
			if was.allowed[p.Key] == nil {
				return nil // it has just been revoked
			}
			unchanged = append(unchanged, was.allowed[p.Key])
		}
		for i, p := range membership.Nodes {
			membership.Nodes[i].Server = p.Server && p != next.demote || slices.Contains(next.promote, p)
		}
	case next.replaceSecrets:
		membership.newSecrets()
		membership.Exposed, membership.RetiredToken = false, was.Token
		token := &api.ACLToken{SecretID: membership.Token, Description: "holdfast's agents", Policies: []*api.ACLLink{{Name: managementRules}}}
		if _, _, err := k.client.ACL().TokenCreate(token, options); err != nil {
			return err
		}
	case next.deleteToken:
		if err := k.deleteToken(ctx, was.RetiredToken); err != nil {
			return err
		}
		membership.RetiredToken = ""
	default:
		return nil
	}
	return k.write(ctx, was, membership, unchanged...)
}

func (k *Keeper) deleteToken(ctx context.Context, secret string) error {
	client, err := k.clientAs(secret)
	if err != nil {
		return err
	}
	token, _, err := client.ACL().TokenReadSelf(new(api.QueryOptions).WithContext(ctx))
	if err == nil {
		_, err = k.client.ACL().TokenDelete(token.AccessorID, new(api.WriteOptions).WithContext(ctx))
	} else if strings.Contains(err.Error(), "ACL not found") {
		return nil
	}
	return err
}

// openCatalog acts once in a Consul's life, so an operator's change to the policy stays.
func (k *Keeper) openCatalog(ctx context.Context) error {
	acl, query, write := k.client.ACL(), new(api.QueryOptions).WithContext(ctx), new(api.WriteOptions).WithContext(ctx)
	anonymous, _, err := acl.TokenRead(anonymousToken, query)
	if err != nil || len(anonymous.Policies) > 0 {
		return err
	}
	_, _, err = acl.PolicyCreate(&api.ACLPolicy{Name: catalogPolicy, Description: "Lets DNS find the services", Rules: catalogRules}, write)
	if err != nil && !strings.Contains(err.Error(), "already exists") {
		return err
	}
	anonymous.Policies = []*api.ACLLink{{Name: catalogPolicy}}
	_, _, err = acl.TokenUpdate(anonymous, write)
	return err
}

// CheckLoss refuses to lock out nodes without which Consul has no quorum.
func (k *Keeper) CheckLoss(ctx context.Context, nodes []string) error {
	_, s, err := k.survey(ctx)
	if err != nil {
		return fmt.Errorf("this node's Consul does not answer: %w", consul.Plain(err))
	}
	return s.checkLoss(nodes)
}
