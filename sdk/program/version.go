package program

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

// versionLimit is how long a program may take to tell its version.
const versionLimit = 10 * time.Second

// Need is the oldest version of a program that will do.
type Need struct {
	// Argv has the program print its version, and Before is the text that leads up to the number.
	Argv   []string
	Before string
	Least  string
	// Why says what goes wrong with an older one.
	Why string
	// Server has the program run under another name, lest whoever watches the node take it for the server itself.
	Server bool
}

// sufficient holds the os.FileInfo of each program that has met a need, since every resource asks.
var sufficient sync.Map

// Validate rules out a node whose program is too old.
func (n Need) Validate(ctx context.Context, v *sdk.Validation) {
	if err := n.Check(ctx); err != nil {
		v.Errorf("", "%v", err)
	}
}

// Check fails only for a program that says that it is too old. One that is missing
// or words its version in another way is left to fail, if it does, when it is used.
func (n Need) Check(ctx context.Context) error {
	path, _ := exec.LookPath(n.Argv[0])
	file, _ := os.Stat(path)
	if file == nil {
		return nil
	}
	key := [...]string{path, n.Before, n.Least}
	if known, ok := sufficient.Load(key); ok && os.SameFile(known.(os.FileInfo), file) && known.(os.FileInfo).ModTime().Equal(file.ModTime()) {
		return nil
	}
	found := n.Found(ctx)
	if found != "" && slices.Compare(versionNumbers(found), versionNumbers(n.Least)) < 0 {
		return fmt.Errorf("%s on this node is version %s, and %s; install %s or later", n.Argv[0], found, n.Why, n.Least)
	}
	if found != "" {
		sufficient.Store(key, file)
	}
	return nil
}

// Found is the version of the node's program, or empty.
func (n Need) Found(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, versionLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, n.Argv[0], n.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}, time.Second
	if n.Server {
		cmd.Args[0] = "version-check"
	}
	output, _ := cmd.Output() // some complain of other things after they have answered
	if match := regexp.MustCompile(regexp.QuoteMeta(n.Before) + `\s*(\d{1,9}(?:\.\d{1,9})*)`).FindSubmatch(output); match != nil {
		return string(match[1])
	}
	return ""
}

// versionNumbers makes 4 and 4.0.0 equal.
func versionNumbers(version string) []int {
	var numbers []int
	for text := range strings.SplitSeq(version, ".") {
		number, _ := strconv.Atoi(text)
		numbers = append(numbers, number)
	}
	for len(numbers) > 0 && numbers[len(numbers)-1] == 0 {
		numbers = numbers[:len(numbers)-1]
	}
	return numbers
}
