package report

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Tokens is what `token list` prints.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// Token is a token of the network API, without its secret.
type Token struct {
	Name    string    `json:"name"`
	Role    string    `json:"role"`
	By      string    `json:"by"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Expired bool      `json:"expired"`
}

// ListTokens leaves out those that are revoked.
func ListTokens(tokens []*cluster.APIToken, now time.Time) Tokens {
	list := Tokens{Tokens: []Token{}}
	for _, t := range tokens {
		if !t.Revoked {
			list.Tokens = append(list.Tokens,
				Token{Name: t.Name, Role: t.Role, By: t.By, Created: t.Created, Expires: t.Expires, Expired: t.Expired(now)})
		}
	}
	return list
}

// Caller says who is calling, and what they may do.
type Caller struct {
	// Name is that of the token, or of the user on the socket.
	Name    string    `json:"name"`
	Role    string    `json:"role"`
	Expires time.Time `json:"expires,omitzero"`
	// Node is the one that answers. Trouble says why it is out of touch with the cluster, if it is.
	Node    string `json:"node"`
	Trouble string `json:"trouble,omitempty"`
	// Calls are named as in URLs, and verbs as in requests.
	Calls     []string `json:"calls"`
	Verbs     []string `json:"verbs"`
	NodeVerbs []string `json:"node_verbs"`
	// Key is only in the answer to a sign-in.
	Key string `json:"key,omitempty"`
}
