package view

import (
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// APIToken returns the token of this name, or nil.
func (v *View) APIToken(name string) *cluster.APIToken {
	token, _ := v.Entry(kv.APITokenKey(name)).Record.(*cluster.APIToken)
	return token
}

// APITokens are sorted by name. Some may be revoked or expired.
func (v *View) APITokens() (tokens []*cluster.APIToken) {
	v.entries.Ascend(kv.APITokens, func(key kv.Key, entry kv.Entry) bool {
		if token, ok := entry.Record.(*cluster.APIToken); ok {
			tokens = append(tokens, token)
		}
		return key.Under(kv.APITokens)
	})
	return tokens
}
