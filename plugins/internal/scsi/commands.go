package scsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
)

// The commands of SPC-4 that deal with persistent reservations, and their service actions.
const (
	reserveIn, reserveOut = 0x5e, 0x5f

	readKeys, readReservation, reportCapabilities = 0, 1, 2

	// register changes the key of a path that has the given one. Only registerAnew lets in a path that has none.
	register, reserve, release, preempt, preemptAndAbort, registerAnew = 0, 1, 2, 4, 5, 6

	// registrantsOnly is the type of reservation under which all may read, and every registered path may write.
	registrantsOnly = 5
)

var (
	errConflict = errors.New("reservation conflict")
	errRefused  = errors.New("the disk does not know the command")
)

// path is one way to a disk. The disk keeps a registration for each.
type path interface {
	// send carries out a command, which reads into data or sends it.
	send(ctx context.Context, command [10]byte, data []byte) error
}

func ask(ctx context.Context, p path, action byte, size uint16) ([]byte, error) {
	answer := make([]byte, size)
	return answer, p.send(ctx, [10]byte{0: reserveIn, 1: action, 7: byte(size >> 8), 8: byte(size)}, answer)
}

func order(ctx context.Context, p path, action byte, own, other key) error {
	const size, flags, throughPowerLoss = 24, 20, 1
	command, data := [10]byte{0: reserveOut, 1: action, 2: registrantsOnly, 8: size}, make([]byte, size)
	binary.BigEndian.PutUint64(data, uint64(own))
	binary.BigEndian.PutUint64(data[8:], uint64(other))
	if action == register || action == registerAnew {
		// The latest of these decides for the whole disk whether its keys outlast a power loss.
		command[2], data[flags] = 0, throughPowerLoss
		if err := p.send(ctx, command, data); !errors.Is(err, errRefused) {
			return err
		}
		data[flags] = 0
	}
	return p.send(ctx, command, data)
}

// state is what a disk says of its reservation.
type state struct {
	// keys has one for each registered path.
	keys []key
	// kind is 0 if the disk is not reserved.
	kind   byte
	holder key
}

func (s state) heldBy(k key) bool { return s.kind == registrantsOnly && s.holder == k }

func readState(ctx context.Context, p path) (s state, err error) {
	const header, mostKeys = 8, 1023
	answer, err := ask(ctx, p, readReservation, header+16)
	if err != nil {
		return s, err
	}
	if binary.BigEndian.Uint32(answer[4:]) > 0 {
		s.holder, s.kind = key(binary.BigEndian.Uint64(answer[header:])), answer[21]&0xf
	}
	if answer, err = ask(ctx, p, readKeys, header+8*mostKeys); err != nil {
		return s, err
	}
	count := int(binary.BigEndian.Uint32(answer[4:]) / 8)
	if count > mostKeys {
		return s, fmt.Errorf("it has %d keys, which is more than can be read", count)
	}
	for i := range count {
		s.keys = append(s.keys, key(binary.BigEndian.Uint64(answer[header+8*i:])))
	}
	return s, nil
}

// readPersistence says whether the disk can keep its keys through a power loss (APTPL), and whether it does.
func readPersistence(ctx context.Context, p path) (can, does bool, err error) {
	answer, err := ask(ctx, p, reportCapabilities, 8)
	if errors.Is(err, errRefused) {
		return false, false, nil
	}
	return answer[2]&1 != 0, answer[3]&1 != 0, err
}
