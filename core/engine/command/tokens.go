package command

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// maxTokens bounds what every agent holds in memory. At the limit, a new token displaces the oldest that is no longer valid.
const maxTokens = 1000

func tokenChange(v *view.View, token cluster.APIToken, by, message string) Change {
	return Change{
		Ops:    []kv.Op{v.Entry(kv.APITokenKey(token.Name)).Replace(&token)},
		Events: []cluster.Event{{Kind: cluster.EventCommand, Message: message, By: by}},
	}
}

// CreateToken stores a token, in place of a namesake only if that is revoked or expired.
func CreateToken(token cluster.APIToken) Command {
	return func(v *view.View) (Change, error) {
		if err := v.Require(spec.Level2, "token create"); err != nil {
			return Change{}, err
		}
		change := tokenChange(v, token, token.By, fmt.Sprintf("token create %s --role %s", token.Name, token.Role))
		valid := func(t *cluster.APIToken) bool { return t.Valid(token.Created) }
		switch namesake, all := v.APIToken(token.Name), v.APITokens(); {
		case namesake != nil && namesake.Hash == token.Hash:
			return Change{}, nil
		case namesake != nil && valid(namesake):
			return Change{}, fmt.Errorf("there is a token %s already; choose another name, or first run `holdfast token revoke %[1]s`", token.Name)
		case namesake == nil && len(all) >= maxTokens:
			if all = slices.DeleteFunc(all, valid); len(all) == 0 {
				return Change{}, fmt.Errorf("there are %d tokens, which is the limit; revoke some that `holdfast token list` shows", maxTokens)
			}
			oldest := slices.MinFunc(all, func(a, b *cluster.APIToken) int { return a.Created.Compare(b.Created) })
			change.Ops = append(change.Ops, v.Entry(kv.APITokenKey(oldest.Name)).Remove()...)
		}
		return change, nil
	}
}

// RevokeToken makes a token invalid for good.
func RevokeToken(name, by string) Command {
	return func(v *view.View) (Change, error) {
		token := v.APIToken(name)
		switch {
		case token == nil:
			return Change{}, fmt.Errorf("there is no token %s; `holdfast token list` lists them", name)
		case token.Revoked: // it may look so only because the view lags
			return Change{Ops: []kv.Op{v.Entry(kv.APITokenKey(name)).Unchanged()}}, nil
		}
		revoked := *token
		revoked.Revoked = true
		return tokenChange(v, revoked, by, "token revoke "+name), nil
	}
}

// RestoreToken brings a token back from a backup, unless the cluster knows one of that name.
func RestoreToken(saved cluster.APIToken, by string) Command {
	return func(v *view.View) (Change, error) {
		if v.APIToken(saved.Name) != nil {
			return Change{}, nil
		}
		return tokenChange(v, saved, by, "restored the token "+saved.Name), v.Require(spec.Level2, "a backup with tokens")
	}
}
