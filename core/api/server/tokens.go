package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/api/trust"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// accessAPI implements the calls on tokens.
type accessAPI struct {
	accessv1.UnimplementedAccessServiceServer
	agent *api
}

func (t accessAPI) CreateToken(ctx context.Context, request *accessv1.CreateTokenRequest) (*accessv1.CreateTokenResponse, error) {
	now := time.Now().UTC()
	record := cluster.APIToken{
		Name: strings.ToLower(request.GetName()), Role: strings.ToLower(request.GetRole()), By: callerName(ctx), Created: now,
	}
	if err := spec.CheckName(record.Name); err != nil {
		return nil, err
	}
	if _, err := access.ParseRole(record.Role); err != nil {
		return nil, err
	}
	if text := request.GetExpires(); text != "" {
		life, err := keyword.ParseDuration(text)
		if err != nil || life <= 0 {
			return nil, fmt.Errorf("--expires takes a duration such as 12h or 30d, not %q", text)
		}
		record.Expires = now.Add(life)
	}
	authority, err := t.agent.ensureAuthority(ctx)
	if err != nil {
		return nil, err
	}
	token := trust.NewToken(record.Name, authority.Pin())
	record.Hash = token.Hash()
	if _, err := t.agent.submit(ctx, command.CreateToken(record)); err != nil {
		return nil, err
	}
	return &accessv1.CreateTokenResponse{Token: token.Text()}, nil
}

func (t accessAPI) ListTokens(ctx context.Context, _ *accessv1.ListTokensRequest) (*accessv1.ListTokensResponse, error) {
	document, err := read(ctx, t.agent, func(state State) ([]byte, error) {
		return json.Marshal(report.ListTokens(state.View.APITokens(), time.Now()))
	})
	return &accessv1.ListTokensResponse{Document: document}, err
}

func (t accessAPI) RevokeToken(ctx context.Context, request *accessv1.RevokeTokenRequest) (*accessv1.RevokeTokenResponse, error) {
	_, err := t.agent.submit(ctx, command.RevokeToken(strings.ToLower(request.GetName()), callerName(ctx)))
	return &accessv1.RevokeTokenResponse{}, err
}

func (t accessAPI) GetAuthority(ctx context.Context, _ *accessv1.GetAuthorityRequest) (*accessv1.GetAuthorityResponse, error) {
	authority, err := read(ctx, t.agent, func(state State) (*trust.Authority, error) { return t.agent.authorityIn(state.View) })
	if errors.Is(err, errNoAuthority) && callerOf(ctx).Role == access.Root {
		authority, err = t.agent.ensureAuthority(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &accessv1.GetAuthorityResponse{Certificate: authority.Certificate()}, nil
}

func (t accessAPI) GetCaller(ctx context.Context, _ *accessv1.GetCallerRequest) (*accessv1.GetCallerResponse, error) {
	described, err := t.agent.describeCaller(ctx, callerOf(ctx))
	if err != nil {
		return nil, err
	}
	document, err := json.Marshal(described)
	return &accessv1.GetCallerResponse{Document: document}, err
}

// describeCaller takes no turn at the processor: clients tell by it that the node is alive.
func (a *api) describeCaller(ctx context.Context, from caller) (report.Caller, error) {
	state, err := a.Agent.State(ctx)
	described := report.Caller{
		Name: from.Name, Role: from.Role.String(), Node: a.Node, Trouble: state.Condition.Trouble,
		Calls: []string{}, Verbs: []string{}, NodeVerbs: []string{},
	}
	if from.token != nil {
		described.Name, described.Expires = from.token.Name, from.token.Expires
	}
	for _, m := range a.methods() {
		if access.CallOf(m.fullName).Role <= from.Role {
			described.Calls = append(described.Calls, m.name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(agentv1.Verb_value)) {
		if verb := agentv1.Verb(agentv1.Verb_value[name]); verb != 0 && access.ToAsk(&agentv1.ActRequest{Verb: verb}).Role <= from.Role {
			described.Verbs = append(described.Verbs, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(agentv1.NodeVerb_value)) {
		verb := agentv1.NodeVerb(agentv1.NodeVerb_value[name])
		if verb != 0 && access.ToAsk(&agentv1.ActOnNodeRequest{Verb: verb}).Role <= from.Role {
			described.NodeVerbs = append(described.NodeVerbs, name)
		}
	}
	return described, err
}

const (
	// newTokenWait is how long a token that another node has just made may take to reach this one's view.
	newTokenWait = 2 * time.Second
	// maxUnknownTokens is how many calls wait so at once. No rate has counted them yet, and each change of the view wakes them all.
	maxUnknownTokens = 256
)

var errUnknownToken = unauthenticated("this cluster does not know the token; `holdfast token create` makes one")

func unauthenticated(format string, args ...any) error {
	return status.Errorf(codes.Unauthenticated, format, args...)
}

// validToken returns the record of a token, or says why the token is refused.
func validToken(v *view.View, name, hash string) (*cluster.APIToken, error) {
	switch record := v.APIToken(name); {
	case record == nil || subtle.ConstantTimeCompare([]byte(record.Hash), []byte(hash)) == 0:
		return nil, errUnknownToken
	case record.Revoked:
		return nil, unauthenticated("the token %s has been revoked; `holdfast token create` makes another", name)
	case record.Expired(time.Now()):
		return nil, unauthenticated("the token %s expired at %s; `holdfast token create` makes another",
			name, record.Expires.Format(time.RFC3339))
	default:
		return record, nil
	}
}

// authenticate goes by the node's view, so that tokens work while Consul is away.
func (a *api) authenticate(ctx context.Context, text string) (*cluster.APIToken, error) {
	token, err := trust.ParseToken(text)
	if err != nil {
		return nil, unauthenticated("%s", err)
	}
	for late := time.After(newTokenWait); ; {
		changed := a.Agent.Changed()
		state, err := a.Agent.State(ctx)
		if err != nil {
			return nil, errEnding
		}
		record, err := validToken(state.View, token.Name, token.Hash())
		if !errors.Is(err, errUnknownToken) {
			return record, err
		}
		if a.awaitToken(ctx, changed, late) {
			continue
		}
		if state.Condition.Trouble != "" {
			return nil, status.Error(codes.Unavailable, "this node does not know the token, but is out of touch with the cluster; ask another")
		}
		return nil, err
	}
}

// awaitToken reports whether the view has changed in time.
func (a *api) awaitToken(ctx context.Context, changed <-chan struct{}, late <-chan time.Time) bool {
	defer a.unknownTokens.Add(-1)
	if a.unknownTokens.Add(1) > maxUnknownTokens {
		return false
	}
	select {
	case <-changed:
		return true
	case <-late:
	case <-ctx.Done():
	}
	return false
}
