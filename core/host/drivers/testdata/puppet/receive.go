package main

import (
	"context"
	"io"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Receive echoes its stream, unless it has other orders.
func (puppet) Receive(ctx context.Context, r sdk.Resource, _ sdk.Sender, stream io.ReadWriter) error {
	if r.Has("receive") {
		return obey(ctx, r, "receive")
	}
	_, err := io.Copy(stream, stream)
	return err
}
