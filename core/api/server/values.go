package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/secrets"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// setAttempts is how often a value is encrypted, while others keep changing it or the allow list first.
const setAttempts = 20

func kindOf(request interface{ GetConfigMap() bool }) valuefile.Kind {
	if request.GetConfigMap() {
		return valuefile.Config
	}
	return valuefile.Secret
}

// caughtUp returns a view that shows all that was done before, through any node.
func (a *api) caughtUp(ctx context.Context) (*view.View, error) {
	if _, err := a.submit(ctx, command.CatchUp); err != nil {
		return nil, errors.New(strings.Replace(err.Error(), "the change may still take effect", "nothing was changed", 1))
	}
	state, err := a.Agent.State(ctx)
	return state.View, err
}

func (a *api) SetSecret(ctx context.Context, request *agentv1.SetSecretRequest) (*agentv1.SetSecretResponse, error) {
	name, err := kindOf(request).Parse(request.GetName())
	switch {
	case err != nil:
		return nil, err
	case len(request.GetValue()) > valuefile.MaxSize:
		return nil, fmt.Errorf("a value may have %d KiB at most", valuefile.MaxSize>>10)
	case name.Kind() == valuefile.Secret && valuefile.Trim(string(request.GetValue())) == "":
		return nil, errors.New("the value is empty, so nothing was changed")
	case name == authorityName():
		return nil, errors.New("that is the network API's authority, which holdfast makes itself; for your own certificate, use --api-cert")
	}
	change, err := a.setValue(ctx, name, request.GetValue(), true)
	if err != nil {
		return nil, err
	}
	if change.Kind == report.Update {
		if change.Outdated, err = a.holdersOf(ctx, name); err != nil {
			return nil, err
		}
	}
	document, err := json.Marshal(change)
	return &agentv1.SetSecretResponse{Document: document}, err
}

// errOtherValue tells of a value that was not to be replaced.
var errOtherValue = errors.New("it has another value")

// setValue catches up first, since a node that has just been revoked through another must not be among the readers.
func (a *api) setValue(ctx context.Context, name valuefile.Name, content []byte, replace bool) (report.ValueChange, error) {
	for attempt := 1; ; attempt++ {
		change := report.ValueChange{Name: name.String(), Kind: report.Create, Revision: 1}
		v, err := a.caughtUp(ctx)
		if err != nil {
			return change, err
		}
		present := v.Value(name)
		if present != nil {
			switch was, err := a.Values.Keys.Open(present); {
			case err == nil && bytes.Equal(was, content):
				change.Kind, change.Revision = report.Unchanged, present.Revision
				return change, nil
			case err == nil && !replace:
				return change, errOtherValue
			}
			change.Kind, change.Revision = report.Update, present.Revision+1
		}
		value, err := secrets.NewEncrypter(cluster.ReadersOf(v.Allowed())).Fill(
			cluster.Value{Name: name, Revision: change.Revision, SetBy: callerName(ctx), SetAt: time.Now().UTC()}, content)
		if err == nil {
			_, err = a.submit(ctx, command.SetValue(value, present))
		}
		if attempt == setAttempts || !errors.Is(err, command.ErrOutdated) && !errors.Is(err, command.ErrOtherReaders) {
			return change, err
		}
	}
}

func (a *api) holdersOf(ctx context.Context, name valuefile.Name) ([]string, error) {
	return read(ctx, a, func(state State) (services []string, _ error) {
		for _, user := range state.View.ValueUsers()[name] {
			if user.Holds {
				services = append(services, string(user.Service))
			}
		}
		return services, nil
	})
}

// namesOfUsers counts the network API as a user of its authority, which every token names.
func namesOfUsers(v *view.View, name valuefile.Name, users []view.ValueUser) []string {
	names := []string{}
	if name == authorityName() && slices.ContainsFunc(v.APITokens(), func(t *cluster.APIToken) bool { return t.Valid(time.Now()) }) {
		names = append(names, "API tokens")
	}
	for _, user := range users {
		names = append(names, cmp.Or(string(user.Service), admission.ClusterName))
	}
	return names
}

func (a *api) DeleteSecret(ctx context.Context, request *agentv1.DeleteSecretRequest) (*agentv1.DeleteSecretResponse, error) {
	name, err := kindOf(request).Parse(request.GetName())
	if err != nil {
		return nil, err
	}
	v, err := a.caughtUp(ctx)
	if err != nil {
		return nil, err
	}
	if v.Value(name) == nil {
		return nil, noSuchValue(name)
	}
	if users := namesOfUsers(v, name, v.ValueUsers()[name]); len(users) > 0 && !request.GetForce() {
		return nil, fmt.Errorf("%s is used by %s, which may need it even to stop; change that first, or give --force",
			name.Describe(), strings.Join(users, ", "))
	}
	if _, err := a.submit(ctx, command.DeleteValue(name, callerName(ctx))); err != nil {
		return nil, err
	}
	document, err := json.Marshal(report.ValueChange{Name: name.String(), Kind: report.Delete})
	return &agentv1.DeleteSecretResponse{Document: document}, err
}

func noSuchValue(name valuefile.Name) error {
	return fmt.Errorf("there is no %s %s; `%s list` shows them", name.Kind().Noun(), name, name.Kind().Command())
}

func (a *api) ListSecrets(ctx context.Context, request *agentv1.ListSecretsRequest) (*agentv1.ListSecretsResponse, error) {
	return read(ctx, a, func(state State) (*agentv1.ListSecretsResponse, error) {
		list, users := report.Values{Values: []report.Value{}}, state.View.ValueUsers()
		for _, value := range state.View.Values() {
			if value.Name.Kind() == kindOf(request) {
				list.Values = append(list.Values, report.Value{
					Name: value.Name.String(), Revision: value.Revision, SetBy: value.SetBy, SetAt: value.SetAt.Truncate(time.Second),
					UsedBy: namesOfUsers(state.View, value.Name, users[value.Name]),
				})
			}
		}
		document, err := json.Marshal(list)
		return &agentv1.ListSecretsResponse{Document: document}, err
	})
}

func (a *api) GetSecret(ctx context.Context, request *agentv1.GetSecretRequest) (*agentv1.GetSecretResponse, error) {
	name, err := kindOf(request).Parse(request.GetName())
	if err != nil {
		return nil, err
	}
	return read(ctx, a, func(state State) (*agentv1.GetSecretResponse, error) {
		value := state.View.Value(name)
		if value == nil {
			return nil, noSuchValue(name)
		}
		content, err := a.Values.Keys.Open(value)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read on %s: %w; ask another node", name.Describe(), a.Node, err)
		}
		if value.Secret() {
			a.Log.Info("a secret is shown", "name", name.String(), "to", callerName(ctx))
		}
		return &agentv1.GetSecretResponse{Value: content}, nil
	})
}
