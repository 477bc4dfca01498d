package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/backup"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/host/secrets"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

// encryptFor has a backup's secrets encrypted for further readers, or else says who can open them.
func (m membershipAPI) encryptFor(b backup.Backup, recipients []string) (notes []string, err error) {
	if len(recipients) == 0 {
		if slices.ContainsFunc(b.Values, func(value cluster.Value) bool { return value.Secret() }) {
			notes = []string{"Only the node.key of a present node opens its secrets. To outlast the loss of all nodes, give --recipient."}
		}
		return notes, nil
	}
	encrypter := secrets.NewEncrypter(cluster.ReadersOf(b.Allowed))
	for _, recipient := range recipients {
		if err := encrypter.Add(recipient); err != nil {
			return nil, fmt.Errorf("--recipient: %w", err)
		}
	}
	for i, value := range b.Values {
		next, err := encrypter.Reencrypt(&value, m.agent.Values.Keys)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read on %s: %w; ask another node", value.Name.Describe(), m.agent.Node, err)
		}
		b.Values[i] = *next
	}
	return nil, nil
}

func (m membershipAPI) keysFor(request *membershipv1.RestoreRequest) (secrets.Keys, error) {
	if len(request.GetIdentity()) == 0 {
		return m.agent.Values.Keys, nil
	}
	keys, err := m.agent.Values.Keys.With(request.GetIdentity())
	if err != nil {
		return nil, fmt.Errorf("--identity: %w", err)
	}
	return keys, nil
}

// restoreValues replaces none that the cluster has: a password may have been changed since for a reason.
func (m membershipAPI) restoreValues(ctx context.Context, b backup.Backup, keys secrets.Keys) (notes, unopened []string, err error) {
	for _, saved := range b.Values {
		content, err := keys.Open(&saved)
		if err != nil {
			state, err := m.agent.Agent.State(ctx)
			if err != nil {
				return nil, nil, err
			}
			if state.View.Value(saved.Name) == nil {
				unopened = append(unopened, saved.Name.String())
			}
			continue
		}
		switch change, err := m.agent.setValue(ctx, saved.Name, content, false); {
		case errors.Is(err, errOtherValue):
			notes = append(notes, fmt.Sprintf("The %s %s keeps its present value.", saved.Name.Kind().Noun(), saved.Name))
		case err != nil:
			return nil, nil, fmt.Errorf("restoring %s: %w", saved.Name.Describe(), err)
		case change.Kind != report.Unchanged:
			notes = append(notes, fmt.Sprintf("The %s %s is restored.", saved.Name.Kind().Noun(), saved.Name))
		}
	}
	return notes, unopened, nil
}
