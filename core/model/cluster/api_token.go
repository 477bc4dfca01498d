package cluster

import "time"

// APIToken is what the cluster knows of a token of the network API.
type APIToken struct {
	Name    string    `json:"name"`
	Role    string    `json:"role"`
	Hash    string    `json:"hash"`
	By      string    `json:"by"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	// A revoked token is kept, so that no backup brings it back.
	Revoked bool `json:"revoked,omitempty"`
}

func (*APIToken) record() {}

// Expired reports whether the token's time is over.
func (t *APIToken) Expired(now time.Time) bool { return !t.Expires.IsZero() && !now.Before(t.Expires) }

// Valid reports whether the token is neither revoked nor expired.
func (t *APIToken) Valid(now time.Time) bool { return !t.Revoked && !t.Expired(now) }
