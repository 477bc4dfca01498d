package drbd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// diskState is ordered as in the kernel, the worst first.
type diskState int

const (
	diskless diskState = iota
	attaching
	inconsistent
	outdated
	unknown
	consistent
	upToDate
)

var diskStates = map[string]diskState{
	"Diskless": diskless, "Failed": diskless, "Detaching": diskless, "Attaching": attaching, "Negotiating": attaching,
	"Inconsistent": inconsistent, "Outdated": outdated, "DUnknown": unknown, "Consistent": consistent, "UpToDate": upToDate,
}

// state is the resource as the kernel has it. Of several volumes, the worst counts.
type state struct {
	// up is false if the kernel does not know it.
	up                   bool
	primary, peerPrimary bool
	// frozen is set while I/O waits for the fence-peer handler, and suspended while it waits for any reason.
	frozen, suspended bool
	// standAlone is set if it does not even try to connect.
	standAlone, connected bool
	disk, peerDisk        diskState
	bestDisk              diskState
	minors                []string
	outOfSyncBytes        uint64
	// detaching is set while a disk takes no more data, but its metadata can still be written.
	detaching bool
}

// inSync reports whether both disks hold every write.
func (s state) inSync() bool { return s.connected && s.disk == upToDate && s.peerDisk == upToDate }

// parseState reads `drbdsetup events2 --now --statistics`.
func parseState(text string) (state, error) {
	s := state{standAlone: true, disk: upToDate, peerDisk: upToDate}
	peerVolumes, complete := 0, false
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < 2 || words[0] != "exists" {
			continue
		}
		fields := map[string]string{}
		for _, word := range words[2:] {
			name, value, _ := strings.Cut(word, ":")
			fields[name] = value
		}
		switch words[1] {
		case "resource":
			s.up, s.primary, s.suspended = true, fields["role"] == "Primary", fields["suspended"] != "no"
			s.frozen = slices.Contains(strings.Split(fields["suspended"], ","), "fencing")
		case "connection":
			s.standAlone, s.connected = fields["connection"] == "StandAlone", fields["connection"] == "Connected"
			s.peerPrimary = fields["role"] == "Primary"
		case "device":
			s.disk, s.minors = min(s.disk, diskStates[fields["disk"]]), append(s.minors, fields["minor"])
			s.detaching = s.detaching || fields["disk"] == "Failed" || fields["disk"] == "Detaching"
			s.bestDisk = max(s.bestDisk, diskStates[fields["disk"]])
		case "peer-device":
			kibibytes, _ := strconv.ParseUint(fields["out-of-sync"], 10, 64)
			s.peerDisk, s.outOfSyncBytes = min(s.peerDisk, diskStates[fields["peer-disk"]]), s.outOfSyncBytes+kibibytes<<10
			peerVolumes++
		case "-":
			complete = true
		}
	}
	if !complete {
		return state{}, fmt.Errorf("drbdsetup's report is cut short: %q", text)
	}
	if len(s.minors) == 0 {
		s.disk = diskless
	}
	if peerVolumes == 0 {
		s.peerDisk = unknown
	}
	return s, nil
}

// state touches no disk, and so answers while I/O is frozen.
func (res resource) state(ctx context.Context) (state, error) {
	if _, err := os.Stat(res.module); errors.Is(err, fs.ErrNotExist) {
		return state{standAlone: true}, nil
	}
	text, err := res.ask(ctx, "drbdsetup", "events2", "--now", "--statistics", res.name)
	if err != nil {
		return state{}, err
	}
	return parseState(text)
}

// await returns the state once it passes a test, or else after a while.
func (res resource) await(ctx context.Context, patience time.Duration, test func(state) bool) (state, error) {
	giveUp := time.Now().Add(patience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		s, err := res.state(ctx)
		if err != nil || test(s) || time.Now().After(giveUp) {
			return s, err
		}
		if err := sleep.For(ctx, pause); err != nil {
			return s, err
		}
	}
}

// setup runs a command of drbdsetup for each volume. Unlike drbdadm, that works whatever has become of the files.
func (res resource) setup(ctx context.Context, s state, command string, flags ...string) error {
	for _, minor := range s.minors {
		if err := res.run(ctx, append([]string{"drbdsetup", command, minor}, flags...)...); err != nil {
			return err
		}
	}
	return nil
}
