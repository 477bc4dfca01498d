package sdk

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// exactCodec writes the same bytes as gRPC's own codec. That one takes a buffer of 1 MiB for any
// message over 32 KiB, and the resources of a large service are all checked at the same moment.
type exactCodec struct{}

func (exactCodec) Name() string { return "proto" }

func (exactCodec) Marshal(v any) ([]byte, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protocol message", v)
	}
	return proto.Marshal(m)
}

func (exactCodec) Unmarshal(data []byte, v any) error {
	m, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protocol message", v)
	}
	return proto.Unmarshal(data, m)
}
