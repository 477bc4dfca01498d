package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/trust"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// authoritySecret holds the cluster's certificate authority, so it reaches nodes that join, and is in backups.
// It is made with the first token and no sooner, so that a rebuilt cluster can get its old one back.
const authoritySecret = "holdfast-api/ca"

var errNoAuthority = errors.New("the cluster has no certificate authority yet; the first `holdfast token create` makes it")

// temporaryAuthority is this process's own, for as long as it lacks the cluster's.
var temporaryAuthority = sync.OnceValues(func() (*trust.Authority, error) {
	text, err := trust.NewAuthority(time.Now())
	if err != nil {
		return nil, err
	}
	return trust.ParseAuthority(text)
})

// openedAuthority spares each handshake a decryption.
type openedAuthority struct {
	mu        sync.Mutex
	secret    *cluster.Value
	authority *trust.Authority
	err       error
}

func authorityName() valuefile.Name {
	name, _ := valuefile.Secret.Parse(authoritySecret) // it is a valid one
	return name
}

func (a *api) authorityIn(v *view.View) (*trust.Authority, error) {
	secret, opened := v.Value(authorityName()), &a.opened
	if secret == nil {
		return nil, errNoAuthority
	}
	opened.mu.Lock()
	defer opened.mu.Unlock()
	if secret != opened.secret {
		text, err := a.Values.Keys.Open(secret)
		if err == nil {
			opened.authority, err = trust.ParseAuthority(text)
		}
		if opened.secret, opened.err = secret, nil; err != nil {
			opened.err = fmt.Errorf("%s cannot use the certificate authority in the secret %s: %w; ask another node, "+
				"or run `holdfast secret delete %[2]s` and make all tokens anew", a.Node, authoritySecret, err)
		}
	}
	return opened.authority, opened.err
}

// ensureAuthority makes the cluster's, unless there is one. Of two nodes that do so at once, one wins.
func (a *api) ensureAuthority(ctx context.Context) (*trust.Authority, error) {
	v, err := a.caughtUp(ctx)
	if err != nil {
		return nil, err
	}
	if err := v.Require(spec.Level2, "the network API"); err != nil {
		return nil, err
	}
	if v.Value(authorityName()) != nil {
		return a.authorityIn(v)
	}
	text, err := trust.NewAuthority(time.Now())
	if err == nil {
		_, err = a.setValue(ctx, authorityName(), text, false)
	}
	if err != nil && !errors.Is(err, errOtherValue) {
		return nil, err
	}
	return read(ctx, a, func(state State) (*trust.Authority, error) { return a.authorityIn(state.View) })
}
