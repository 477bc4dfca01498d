// Package prelude runs steps between fork and exec that os/exec has no place
// for. The child begins as a copy of the calling program, which this package's
// init holds back, sets up and replaces with the real command.
package prelude

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/inherit"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

const (
	name = "holdfast-prelude"
	// execSign is the child's last word before exec. A child that was killed
	// closes the channel too, but in silence.
	execSign = "!"
)

// Limit is a resource limit, soft and hard alike.
type Limit struct {
	// Name is for error messages.
	Name string
	// Resource is an RLIMIT_ constant.
	Resource int
	Value    uint64
}

// Steps are done in the child while it still has the caller's privileges.
type Steps struct {
	Limits []Limit
	Umask  *int
	// Writes are attempts: one that fails does not hold the command back.
	Writes []Write
	// Inside, if set, is a process whose namespaces and limits of privilege the
	// command takes on. Its Path is then looked for there, on its own PATH.
	Inside *Target
	// Tether, unless 0, is the child's descriptor of a file from [tether.Prepare].
	Tether int
}

// Write puts a value in a control file of a cgroup.
type Write struct {
	File  string `json:"file"`
	Value string `json:"value"`
}

// Do never creates the file.
func (w Write) Do() error {
	control, err := os.OpenFile(w.File, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	_, err = control.WriteString(w.Value)
	return err
}

type orders struct {
	Steps
	Path, Dir   string
	Credential  *syscall.Credential
	DeathSignal syscall.Signal
}

// Start calls start, which must start cmd, and lets the child go on only if that
// succeeds. It returns once the command has been executed. After an error no
// child is left. Unlike in os/exec, a dead file system under the command or its
// directory stalls only the child, and only until ctx ends.
func Start(ctx context.Context, cmd *exec.Cmd, steps Steps, start func() error) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(pair[0], true) // for the deadline
	ours, theirs := os.NewFile(uintptr(pair[0]), name), os.NewFile(uintptr(pair[1]), name)
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { _ = ours.SetDeadline(time.Now()) })()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	given := orders{steps, cmd.Path, cmd.Dir, cmd.SysProcAttr.Credential, cmd.SysProcAttr.Pdeathsig}
	cmd.SysProcAttr.Credential = nil
	cmd.Path, cmd.Dir = "/proc/self/exe", ""
	cmd.Args = append([]string{name, strconv.Itoa(3 + len(cmd.ExtraFiles))}, cmd.Args...)
	cmd.ExtraFiles = append(cmd.ExtraFiles, theirs)

	if steps.Inside == nil {
		err = start()
	} else {
		err = steps.Inside.startChild(cmd, start)
	}
	_ = theirs.Close()
	if err == nil {
		err = release(ctx, ours, given)
	}
	return KillOnError(cmd, err)
}

// KillOnError leaves no child of a start that has failed with err, and returns that.
func KillOnError(cmd *exec.Cmd, err error) error {
	if err != nil && cmd.Process != nil {
		_ = cmd.Process.Kill()
		go cmd.Process.Wait() //nolint:errcheck // only reaps; a frozen child may take its time
	}
	return err
}

func release(ctx context.Context, channel *os.File, given orders) error {
	message, err := json.Marshal(given)
	if err != nil {
		return err
	}
	_, _ = channel.Write(message) // a dead child shows in the answer
	answer, err := io.ReadAll(channel)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return context.Cause(ctx)
	}
	switch string(answer) {
	case execSign:
		return nil
	case "":
		return fmt.Errorf("%s was killed before it began", given.Path)
	default:
		var reported failure
		if err := json.Unmarshal(answer[len(execSign):], &reported); err != nil {
			return err
		}
		return reported
	}
}

// failure is the child's error, in a form that crosses the channel.
type failure struct {
	Message string
	Errno   syscall.Errno
}

func (f failure) Error() string { return f.Message }
func (f failure) Unwrap() error { return f.Errno }

func init() {
	if len(os.Args) < 3 || os.Args[0] != name {
		return
	}
	if fd, err := strconv.Atoi(os.Args[1]); err == nil {
		syscall.CloseOnExec(fd)
		channel := os.NewFile(uintptr(fd), name)
		var given orders
		if json.NewDecoder(channel).Decode(&given) == nil {
			_, _ = channel.WriteString(execSign)
			err := given.execute(os.Args[2:])
			errno, _ := errors.AsType[syscall.Errno](err)
			_ = json.NewEncoder(channel).Encode(failure{err.Error(), errno})
		}
	}
	os.Exit(127)
}

// execute returns only if it fails.
func (o orders) execute(argv []string) error {
	environment := os.Environ()
	if o.Tether != 0 {
		if err := tether.Tie(o.Tether); err != nil {
			return fmt.Errorf("tethering the program: %w", err)
		}
	}
	inherit.Reset()
	for _, write := range o.Writes {
		_ = write.Do()
	}
	if o.Umask != nil {
		syscall.Umask(*o.Umask)
	}
	var lastLimits []Limit
	for _, limit := range o.Limits {
		if limit.lowersMemory() {
			lastLimits = append(lastLimits, limit)
		} else if err := syscall.Setrlimit(limit.Resource, &syscall.Rlimit{Cur: limit.Value, Max: limit.Value}); err != nil {
			return fmt.Errorf("setting %s: %w", limit.Name, err)
		}
	}
	if o.Inside != nil {
		if err := o.Inside.enter(); err != nil {
			return fmt.Errorf("entering the container: %w", err)
		}
	}
	if o.Credential != nil {
		if err := become(o.Credential); err != nil {
			return fmt.Errorf("becoming user %d, group %d: %w", o.Credential.Uid, o.Credential.Gid, err)
		}
	}
	if o.Credential != nil || o.Inside != nil {
		// A change of user clears the signal, and a child in a container began without it.
		if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(o.DeathSignal), 0, 0, 0); err != nil {
			return err
		}
	}
	if o.Dir != "" {
		if err := os.Chdir(o.Dir); err != nil {
			return err
		}
	}
	if o.Inside != nil && !strings.Contains(o.Path, "/") {
		found, err := exec.LookPath(o.Path)
		if err != nil {
			return fmt.Errorf("%s is not on the container's PATH: %w", o.Path, unix.ENOENT)
		}
		o.Path = found
	}
	return fmt.Errorf("exec %s: %w", o.Path, execUnder(lastLimits, o.Path, argv, environment))
}

// lowersMemory is true of a limit under which this program could no longer allocate. Lowering one takes no privilege.
func (l Limit) lowersMemory() bool {
	var present unix.Rlimit
	return (l.Resource == unix.RLIMIT_AS || l.Resource == unix.RLIMIT_DATA) && unix.Getrlimit(l.Resource, &present) == nil &&
		l.Value <= present.Max
}

// execUnder allocates nothing once it has set the limits.
func execUnder(limits []Limit, path string, argv, environment []string) error {
	if len(limits) == 0 {
		return syscall.Exec(path, argv, environment)
	}
	file, badPath := syscall.BytePtrFromString(path)
	args, badArgument := syscall.SlicePtrFromStrings(argv)
	variables, badVariable := syscall.SlicePtrFromStrings(environment)
	if err := errors.Join(badPath, badArgument, badVariable); err != nil {
		return err
	}
	_ = syscall.Exec("", nil, nil) // fails, but first takes back the runtime's raising of the limit on open files
	for _, limit := range limits {
		if err := unix.Prlimit(0, limit.Resource, &unix.Rlimit{Cur: limit.Value, Max: limit.Value}, nil); err != nil {
			return err
		}
	}
	_, _, errno := unix.RawSyscall(unix.SYS_EXECVE,
		uintptr(unsafe.Pointer(file)), uintptr(unsafe.Pointer(&args[0])), uintptr(unsafe.Pointer(&variables[0])))
	return errno
}

func become(credential *syscall.Credential) error {
	if !credential.NoSetGroups {
		groups := make([]int, len(credential.Groups))
		for i, group := range credential.Groups {
			groups[i] = int(group)
		}
		if err := syscall.Setgroups(groups); err != nil {
			return err
		}
	}
	if err := syscall.Setgid(int(credential.Gid)); err != nil {
		return err
	}
	return syscall.Setuid(int(credential.Uid))
}
