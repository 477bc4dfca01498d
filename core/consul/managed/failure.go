package managed

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

const (
	keptLines = 8
	readBytes = 64 << 10
)

// failure is why Consul has ended, or could not be launched.
type failure struct {
	cause string
	// log is the file that the lines are from. Both are empty if Consul said nothing.
	log   string
	lines []string
}

func (f *failure) Error() string { return f.cause }

func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return &failure{cause: err.Error()}
}

// absence says why nothing listens on the socket.
func (k *Keeper) absence() consul.Error {
	if f := k.failure.Load(); f != nil {
		return consul.Error("it cannot start on this node: " + f.cause)
	}
	return "it is not running on this node"
}

// fatalLine captures the cause from a panic, from an error before Consul's log is open, or from one in that log.
var fatalLine = regexp.MustCompile(`^(?:(panic: .*|fatal error: .*|unexpected fault .*)|==> (.*)|\S+ +\[ERROR\] +(?:agent: )?(.*))$`)

// lastWords reads what an ended Consul wrote to standard error or else, as it does with most errors, to its log.
func (k *Keeper) lastWords() *failure {
	logs, _ := filepath.Glob(k.path(logFiles)) // their names hold the time
	f := &failure{cause: "it has ended without an error, as when it is killed", log: k.path(errorsFile)}
	if f.lines = k.readLines(f.log, false); len(f.lines) > 0 {
		f.cause = f.lines[0]
	} else if len(logs) > 0 {
		f.log = slices.Max(logs)
		f.lines = k.readLines(f.log, true)
	}
	f.lines = f.lines[max(0, len(f.lines)-keptLines):]
	for _, line := range f.lines {
		if parts := fatalLine.FindStringSubmatch(line); parts != nil {
			f.cause = strings.Join(parts[1:], "")
		}
	}
	return f
}

// readLines reads the beginning of a file or its end, up to any stack trace, and without the secrets.
func (k *Keeper) readLines(path string, end bool) (lines []string) {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if end {
		_, _ = file.Seek(-readBytes, io.SeekEnd) // a shorter file is read whole
	}
	text, _ := io.ReadAll(io.LimitReader(file, readBytes))
	m := k.Membership()
	hide := strings.NewReplacer(m.Token, "[secret]", m.Gossip, "[secret]", m.localToken(), "[secret]")
	for line := range strings.Lines(hide.Replace(string(text))) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "goroutine ") {
			break
		} else if line != "" {
			lines = append(lines, cluster.Shorten(line))
		}
	}
	return lines
}
