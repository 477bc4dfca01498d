package sim

import (
	"encoding/base64"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// envelope is about what Consul's JSON adds to each key's name and value.
const envelope = 130

// Traffic is what all agents have asked of Consul and of each other.
type Traffic struct {
	Requests, Bytes, Vouches int64
	// Watched is the part of Bytes that answered watches.
	Watched int64
}

func (t Traffic) since(earlier Traffic) Traffic {
	return Traffic{t.Requests - earlier.Requests, t.Bytes - earlier.Bytes, t.Vouches - earlier.Vouches, t.Watched - earlier.Watched}
}

// meter counts traffic. A nil one does not, since encoding would slow every seed.
type meter struct {
	Traffic
	// sizes holds each key's latest version that was sent.
	sizes map[kv.Key]sized
}

type sized struct {
	record cluster.Record
	bytes  int64
}

func (m *meter) add(key kv.Key, record cluster.Record) {
	known := m.sizes[key]
	if known.record != record {
		value, _ := kv.Encode(record)
		known = sized{record, int64(base64.StdEncoding.EncodedLen(len(value)))}
		m.sizes[key] = known
	}
	m.Bytes += envelope + int64(len(key)) + known.bytes
}

func (m *meter) wrote(ops []kv.Op) {
	if m == nil {
		return
	}
	m.Requests++
	for _, op := range ops {
		if op.Record == nil {
			m.Bytes += envelope + int64(len(op.Key))
		} else {
			m.add(op.Key, op.Record)
		}
	}
}

func (m *meter) read(entries []kv.Entry) {
	if m == nil {
		return
	}
	m.Requests++
	for _, entry := range entries {
		m.add(entry.Key, entry.Record)
	}
}

func (m *meter) watched(entries []kv.Entry) {
	if m == nil {
		return
	}
	before := m.Bytes
	m.read(entries)
	m.Watched += m.Bytes - before
}

func (m *meter) vouched() {
	if m != nil {
		m.Vouches++
	}
}
