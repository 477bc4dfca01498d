// Package client reaches an agent's API: on its socket, or over the network.
package client

import "errors"

// ErrWorkstation tells of a system that has no agent to call.
var ErrWorkstation = errors.New("no agent runs on this system; give --address and --token-file, or run `holdfast context use NAME`")

const (
	// SocketName is the socket's name in the state directory.
	SocketName = "agent.sock"
	// MaxRequest bounds a request of root's in bytes, and so the files of one apply.
	MaxRequest = 128 << 20
)
