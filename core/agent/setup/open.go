package setup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// parts are tried even while no key is under them.
var parts = []kv.Key{
	"", kv.Live, kv.SafeModeKey, kv.Members, kv.Votes, kv.MemberChanges, kv.State, kv.SettingsKey, kv.AllowList,
	kv.NodeIntents, kv.Evictions, kv.FenceLocks, kv.Claims, kv.Services, kv.Changes, kv.Events, kv.History,
}

// OpenError says that Consul gives the cluster's keys to a caller without a token.
// Whoever can write them runs programs as root on every node.
type OpenError struct{ Address, Key string }

// Error is one line, as an agent that checks its successor shows no more.
func (e *OpenError) Error() string {
	return e.Finding() + ": turn its ACLs on with `acl { enabled = true, default_policy = \"deny\" }`, " +
		"give the anonymous and default tokens no rule on these keys, and give holdfast a token with --consul-token-file; " +
		"or, if everyone who can reach it may be root on every node, give --allow-open-consul " +
		"(in agent.conf, `allow-open-consul = true`) or set HOLDFAST_ALLOW_OPEN_CONSUL=true"
}

// Finding is the error without its remedy.
func (e *OpenError) Finding() string {
	return fmt.Sprintf("the Consul at %s lets a caller without a token at the keys under %s", e.Address, e.Key)
}

// RequireClosed returns an [*OpenError] if Consul is open at any of its addresses.
// Any other error means that none of them has answered.
func (c Consul) RequireClosed(ctx context.Context) error {
	config, err := c.Config()
	if err != nil {
		return err
	}
	addresses := c.Addresses
	if len(addresses) == 0 {
		addresses = []string{config.Address}
	}
	// Each Consul agent has a default token of its own.
	results := make(chan error, len(addresses))
	for _, address := range addresses {
		go func() { results <- c.tryWithoutToken(ctx, address) }()
	}
	var failures []error
	for range addresses {
		err := <-results
		if _, open := errors.AsType[*OpenError](err); open {
			return err
		} else if err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) < len(addresses) {
		return nil
	}
	return failures[0]
}

func (c Consul) tryWithoutToken(ctx context.Context, address string) error {
	c.Addresses = []string{address}
	config, err := c.untokened()
	if err != nil {
		return err
	}
	defer config.Transport.CloseIdleConnections()
	client, err := api.NewClient(config)
	if err != nil {
		return err
	}
	// The client has filled in the environment's token, and for a socket made its own transport.
	bearer := &fixedBearer{next: config.HttpClient.Transport}
	config.HttpClient.Transport = bearer
	prefix := strings.Trim(c.Prefix, "/") + "/"
	// Without a token a caller has the default one, and anybody may name the anonymous one.
	for _, bearer.token = range []string{"", "anonymous"} {
		key, err := readableKey(ctx, client, prefix)
		if err != nil {
			return err
		} else if key != "" {
			return &OpenError{Address: address, Key: key}
		}
	}
	return nil
}

// readableKey finds a key that the client may read, which the right to write includes. It changes nothing.
func readableKey(ctx context.Context, client *api.Client, prefix string) (string, error) {
	var checks api.TxnOps
	for _, key := range parts {
		checks = append(checks, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVCheckIndex, Key: prefix + string(key), Index: 1}})
	}
	options := (&api.QueryOptions{AllowStale: true}).WithContext(ctx)
	_, response, _, err := client.Txn().Txn(checks, options)
	if err != nil {
		return "", unlessDenied(err)
	}
	denied := map[int]bool{}
	for _, failure := range response.Errors {
		denied[failure.OpIndex] = denied[failure.OpIndex] || isDenial(failure.What)
	}
	for i, check := range checks {
		if !denied[i] {
			return check.KV.Key, nil
		}
	}
	// A narrower rule shows in what a listing lets through.
	keys, _, err := client.KV().Keys(prefix, "", options)
	if err != nil || len(keys) == 0 {
		return "", unlessDenied(err)
	}
	return keys[0], nil
}

func isDenial(text string) bool {
	return strings.Contains(text, "Permission denied") || strings.Contains(text, "ACL not found")
}

func unlessDenied(err error) error {
	if err != nil && isDenial(err.Error()) {
		return nil
	}
	return err
}

// fixedBearer sends this token or, if it is empty, none.
type fixedBearer struct {
	token string
	next  http.RoundTripper
}

func (b *fixedBearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if request.Header.Del("X-Consul-Token"); b.token != "" {
		request.Header.Set("X-Consul-Token", b.token)
	}
	return b.next.RoundTrip(request)
}
