package sync

import (
	"encoding/gob"
	"errors"
	"io"
	"net"

	"github.com/holdfast-ha/holdfast/sdk"
)

// greeting begins a stream. In gob, an offer and its answer follow, and then rsync's daemon protocol in frames.
const greeting = '2'

// offer describes what an owner is about to send.
type offer struct {
	// Line is that of its lineage, and ends with the version on offer.
	Line         []sdk.Version
	Used, Shared bool
	// Empty is set if there is no file to send.
	Empty bool
	// OneFile is set if the only source is no directory.
	OneFile bool
	// Tops and Mounts are paths within the destination: those of the sources, and of the mounts that are copied.
	Tops, Mounts []string
	Parents      []parent
}

func (o offer) version() sdk.Version { return o.Line[len(o.Line)-1] }

// answer accepts an offer.
type answer struct {
	// Name is the file to ask for, if the destination is one.
	Name string
	// Mirror is that of [sdk.Copy].
	Mirror bool
}

// frame carries rsync's bytes. The receiver's last says that its rsync has ended, and
// the sender's that its own has succeeded: only then is a receive committed.
type frame struct {
	Data []byte
	Last bool
	// Again, in the sender's last, asks to keep what has arrived for another pass, and to commit nothing.
	Again bool
}

// wire is either end of a stream. One goroutine reads it, and one writes.
type wire struct {
	*gob.Encoder
	*gob.Decoder
}

func newWire(stream io.ReadWriter) wire { return wire{gob.NewEncoder(stream), gob.NewDecoder(stream)} }

// forward sends what rsync says until its socket ends. The exit status tells how that went.
func (w wire) forward(socket *net.UnixConn) error {
	buffer := make([]byte, 64<<10)
	for ended := false; !ended; {
		n, err := socket.Read(buffer)
		if ended = err != nil; n == 0 {
			continue
		}
		if err := w.Encode(frame{Data: buffer[:n]}); err != nil {
			return err
		}
	}
	return nil
}

var (
	errNoLastFrame = errors.New("the other side's rsync has failed")
	errChanged     = errors.New("the files changed while they were copied")
)

// deliver gives rsync what the other side says, up to the last frame.
func (w wire) deliver(socket *net.UnixConn) error {
	defer socket.CloseWrite() //nolint:errcheck // rsync may have gone
	for {
		var f frame
		switch err := w.Decode(&f); {
		case errors.Is(err, io.EOF):
			return errNoLastFrame
		case f.Again:
			return errChanged
		case err != nil || f.Last:
			return err
		}
		_, _ = socket.Write(f.Data) // its exit status says why it did not listen
	}
}
