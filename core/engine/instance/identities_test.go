package instance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAStandbyDiskMustBeEachNodesOwn(t *testing.T) {
	service := &view.Service{}
	held := []sdk.Claim{"disk:naa.1/lv-db", "device:UUID=mirrored"}
	service.Instances = map[string]*cluster.Instance{"n1": {Devices: []cluster.ResourceDevices{{Held: held, Standby: true}}}}
	assert.Empty(t, twins(service, "n1", held))
	assert.Empty(t, twins(service, "n2", []sdk.Claim{"disk:naa.2/lv-db", "device:UUID=mirrored"}))

	found := twins(service, "n2", []sdk.Claim{"disk:naa.1/lv-db"})
	require.Len(t, found, 1)
	assert.False(t, found[0].passing)
	assert.ErrorContains(t, refusalBy(found[0]), "must be each node's own, but n1 has this one too")
}
