package fs

import (
	"context"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Adopt takes over a mount that was made again by hand, and refuses another in its place.
func (driver) Adopt(ctx context.Context, r sdk.Resource) (sdk.Adoption, error) {
	m, isMount := handlerOf(r).(mount)
	if !isMount {
		return sdk.NothingToAdopt, nil
	}
	k, t, err := m.look()
	if err != nil || k == nil || k.in(t) != nil || t.at(k.Point) == nil {
		return sdk.NothingToAdopt, err
	}
	return sdk.Adopted, m.start(ctx, true)
}
