//go:build !linux

package client

import (
	"context"

	"google.golang.org/grpc"
)

// Dial always fails, as only Linux runs an agent.
func Dial(context.Context, string) (*grpc.ClientConn, error) { return nil, ErrWorkstation }
