package server

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

type fiveServers struct{ absentAgent }

func (fiveServers) Servers(context.Context) ([]string, error) {
	return []string{"[fd00::1]:8300", "10.0.0.2:8300", "10.0.0.3:8300", "10.0.0.4:8300", "10.0.0.9:8300"}, nil
}

func (fiveServers) Gossiping(context.Context) (map[string]bool, error) {
	return map[string]bool{"10.0.0.2": true, "10.0.0.4": true}, nil
}

func TestTheServersOfAnExistingConsulAreMatchedToMembersByAddress(t *testing.T) {
	var entries []kv.Entry
	for _, member := range []*cluster.Member{
		{Node: "former", State: cluster.Left, Address: "[fd00::1]:7420"},
		{Node: "n1", State: cluster.Active, Address: "[fd00::1]:7420"},
		{Node: "n2", State: cluster.Left, Address: "10.0.0.2:7420"},
		{Node: "n3", State: cluster.Left, Address: "10.0.0.3:7420"},
		{Node: "n4", State: cluster.Evicted, Address: "10.0.0.4:7420"},
		{Node: "n5", State: cluster.Active, Address: "10.0.0.5:7420"},
	} {
		entries = append(entries, kv.Entry{Key: kv.MemberKey(member.Node), Index: 1, Record: member})
	}
	v := view.Restore("", entries)
	assert.Equal(t,
		&placement.Consul{Servers: []placement.ConsulServer{{Node: "n1"}, {Node: "n2"}, {Node: "n3", Down: true}, {Node: "n4", Down: true}, {}}},
		(&api{Config: Config{Consul: fiveServers{}}}).consulServers(t.Context(), v))
	assert.Nil(t, (&api{Config: Config{Consul: absentAgent{}}}).consulServers(t.Context(), v))
}
