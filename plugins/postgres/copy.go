package postgres

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

const (
	recordFile = "copy.json"
	// standbySignal has the server start as a replica. It is there even while that is the primary, for whoever starts it next.
	standbySignal = "standby.signal"
)

// record is what holdfast knows of a data directory. Each change is on the disk before anything relies on it.
type record struct {
	Service  string  `json:"service"`
	SystemID uint64  `json:"system_id"`
	History  history `json:"history,omitempty"`
	// Primary is set from before a promotion until the server has run as a replica again.
	Primary bool `json:"primary,omitempty"`
	// Filling is set from before a rewind or a new copy until the primary has accepted the result.
	Filling bool `json:"filling,omitempty"`
	// Filled is set, until then, once the files are complete. History is that of the primary they came from.
	Filled bool `json:"filled,omitempty"`
	// Fresh marks, until then, a new copy: if its server ends, so would another's.
	Fresh bool `json:"fresh,omitempty"`
	// Inherited marks, until then, a replica that holdfast did not make.
	Inherited bool `json:"inherited,omitempty"`
	// StoppedAt is the position of a replica that was stopped in good order.
	StoppedAt lsn `json:"stopped_at,omitempty"`
}

func (s *server) saveRecord(rec record) error {
	rec.Service = s.Service
	content, err := json.Marshal(rec)
	if err == nil {
		_, err = s.writeHome(file{name: recordFile, content: content, durable: true})
	}
	return err
}

// control is the head of pg_control, which is alike in all versions. pg_controldata would cost a failover its start.
type control struct {
	SystemID   uint64
	_, _       uint32
	State      controlState
	_          uint32
	_          int64
	Checkpoint lsn
}

type controlState uint32

const (
	shutDown           controlState = 1
	shutDownInRecovery controlState = 2
	shuttingDown       controlState = 3
	inProduction       controlState = 6
)

func readControl(dir string) (c control, err error) {
	f, err := os.Open(dir + "/global/pg_control")
	if err != nil {
		return c, err
	}
	defer f.Close()
	return c, binary.Read(f, binary.NativeEndian, &c)
}

// kind is what a data directory holds.
type kind int

const (
	blank kind = iota
	whole
	// unfinished is in the middle of a rewind or of being replaced.
	unfinished
	// spoiled has run as a primary without being promoted by holdfast.
	spoiled
	foreign
)

// dataDir is a data directory as it is found.
type dataDir struct {
	kind kind
	record
	control control
}

func (s *server) look() (found dataDir, err error) {
	if empty, err := isEmpty(s.data); empty || err != nil {
		return found, err
	}
	// A promotion changes the record before the control file, and a start as a replica after it.
	before, err := s.readRecord()
	if err != nil {
		return found, err
	}
	found.control, err = readControl(s.data)
	damaged := errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if err != nil && !damaged {
		return found, err
	}
	if found.record, err = s.readRecord(); err != nil {
		return found, err
	}
	switch {
	case found.Service != s.Service, damaged && !found.Filling, !damaged && found.SystemID != found.control.SystemID:
		found.kind, found.record = foreign, record{}
	case found.Filling || before.Filling:
		found.kind = unfinished
	case !found.Primary && !before.Primary && slices.Contains([]controlState{shutDown, shuttingDown, inProduction}, found.control.State):
		found.kind = spoiled
	default:
		found.kind = whole
	}
	return found, nil
}

func (s *server) readRecord() (rec record, err error) {
	content, err := os.ReadFile(s.inHome(recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return rec, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &rec)
	}
	if err != nil {
		return rec, fmt.Errorf("reading %s: %w", s.inHome(recordFile), err)
	}
	return rec, nil
}

func isEmpty(path string) (bool, error) {
	dir, err := os.Open(path)
	if err == nil {
		defer dir.Close()
		_, err = dir.Readdirnames(1)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// describe says why no server runs on a copy that is not whole.
func (s *server) describe(found dataDir) string {
	switch found.kind {
	case blank:
		return s.data + " is empty"
	case unfinished:
		return s.data + " has yet to be brought up to the primary"
	case spoiled:
		return s.data + " has run as a primary behind holdfast's back"
	case foreign:
		return s.data + " holds data that holdfast did not make for this service"
	}
	return ""
}
