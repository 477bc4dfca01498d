package placement

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestDecisionInJSONLeavesOutWhatIsEmptyButNotSlotZero(t *testing.T) {
	text, err := json.Marshal(Decision{
		Service:  "web",
		Starts:   []Start{{Node: "n2", Reason: "n1 was lost"}},
		Stops:    []Stop{{Node: "n3", Cause: "moved"}},
		Unproved: []Unproved{{Node: "n1", Epoch: 4, Need: spec.ProofDevice}},
		Wait:     &Wait{Reason: "n1 is lost", Stuck: true},
	})
	require.NoError(t, err)
	require.JSONEq(t, `{
		"service": "web",
		"starts": [{"slot": 0, "node": "n2", "reason": "n1 was lost"}],
		"stops": [{"slot": 0, "node": "n3", "cause": "moved"}],
		"unproved": [{"node": "n1", "epoch": 4, "need": "device"}],
		"wait": {"reason": "n1 is lost", "stuck": true}
	}`, string(text))
}
