package sdk

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

func withSiblings(count int, inherited string) Resource {
	r := Resource{ID: "app#0", Siblings: []Resource{{ID: "fs#1"}}}
	for i := range count {
		id := fmt.Sprint("app#", i+1)
		r.Siblings = append(r.Siblings, Resource{ID: id, Keywords: map[string]string{"environment": inherited, "start": id, "user": ""}})
	}
	return r
}

func TestSiblingsArriveWholeInEitherForm(t *testing.T) {
	r, driver := withSiblings(3, "A=1"), launch(t, "plain", t.TempDir())
	require.False(t, driver.packs.Load())
	assert.EqualError(t, driver.Stop(t.Context(), r), echo(r).Error())

	_, err := driver.Describe(t.Context())
	require.NoError(t, err)
	require.True(t, driver.packs.Load())
	assert.EqualError(t, driver.Stop(t.Context(), r), echo(r).Error())
}

func TestAValueThatSiblingsShareIsSentOnceUnlessTheDriverCannotReadThat(t *testing.T) {
	inherited := strings.Repeat("x", 15_000)
	r, c := withSiblings(200, inherited), Client{packs: new(atomic.Bool)}
	assert.Equal(t, inherited, c.toProto(r).GetSiblings()[200].GetKeywords()["environment"])

	c.packs.Store(true)
	assert.Less(t, proto.Size(c.toProto(r)), 2*len(inherited))
}

func FuzzPackedKeywordsComeFromTheTable(f *testing.F) {
	m := resourceToProto(withSiblings(2, "A=1"))
	packSiblings(m)
	seed, err := proto.Marshal(m)
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, wire []byte) {
		var m driverv1.Resource
		if proto.Unmarshal(wire, &m) != nil {
			return
		}
		for i, sibling := range unpackSiblings(&m) {
			for _, value := range sibling.Keywords {
				if len(m.GetSiblings()[i].GetPackedKeywords()) > 0 {
					require.Contains(t, m.GetSiblingTexts(), value)
				}
			}
		}
	})
}
