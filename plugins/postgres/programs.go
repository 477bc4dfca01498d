package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

const (
	// oldestVersion is the first that can change its primary without a restart.
	oldestVersion = 13
	newestVersion = 40
)

// binary finds a program of a major version: by default the data's, or else the newest.
func (s *server) binary(name, version string) (string, error) {
	own, _ := os.ReadFile(s.inData("PG_VERSION"))
	version = cmp.Or(version, strings.TrimSpace(string(own)))
	if number, _ := strconv.Atoi(version); version != "" && number < oldestVersion {
		return "", fmt.Errorf("the data in %s is of PostgreSQL %.8q, and holdfast needs %d or later", s.data, version, oldestVersion)
	}
	if dir := s.String("bin_dir"); dir != "" {
		if !exists(filepath.Join(dir, name)) {
			return "", fmt.Errorf("%s has no %s on this node", dir, name)
		}
		return filepath.Join(dir, name), nil
	}
	return findProgram("/", name, version)
}

// findProgram looks beneath root in Debian's and Red Hat's places, and then in those without a version.
func findProgram(root, name, version string) (string, error) {
	var dirs []string
	for number := newestVersion; number >= oldestVersion; number-- {
		if v := strconv.Itoa(number); version == "" || version == v {
			dirs = append(dirs, "/usr/lib/postgresql/"+v+"/bin", "/usr/pgsql-"+v+"/bin")
		}
	}
	for _, dir := range append(append(dirs, filepath.SplitList(sdk.SystemPath)...), "/usr/local/pgsql/bin") {
		if dir = filepath.Join(root, dir); exists(filepath.Join(dir, "postgres")) && exists(filepath.Join(dir, name)) {
			return filepath.Join(dir, name), nil
		}
	}
	return "", errors.New(strings.TrimSpace("PostgreSQL "+version) + " is not installed on this node; install it, or set bin_dir")
}

// ask runs a program that only reads, and is soon done.
func (s *server) ask(ctx context.Context, name string, args ...string) (string, error) {
	return s.askWith(ctx, nil, name, args...)
}

// askWith gives it a file as its descriptor 3.
func (s *server) askWith(ctx context.Context, input *os.File, name string, args ...string) (string, error) {
	path, err := s.binary(name, "")
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = "/", []string{"LC_ALL=C"}, []*os.File{input}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(s.uid), Gid: uint32(s.gid)}}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %s", name, cmp.Or(tool.OneLine(string(output)), err.Error()))
	}
	return string(output), nil
}

// fillPurpose names the process group of the programs that write a data directory.
const fillPurpose = "fill"

// fillWith runs one of those, which ends with the call or the driver.
func (s *server) fillWith(ctx context.Context, name, version string, args ...string) (output string, _ error) {
	path, err := s.binary(name, version)
	if err != nil {
		return "", err
	}
	exit, output, err := program.Command{Resource: s.Resource, Argv: append([]string{path}, args...)}.Capture(ctx, fillPurpose)
	if err == nil && exit.Code() != 0 {
		return "", fmt.Errorf("%s %s: %s", name, exit, tool.OneLine(program.Mask(s.Resource, output)))
	}
	return output, err
}
