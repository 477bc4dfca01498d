// Package versiontest tests that a driver rules out a node whose program is too old.
package versiontest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// oldPrograms is where scripts/fetch-old-programs.sh puts real releases that are too old.
const oldPrograms = "/var/cache/holdfast-tests/debian-11/bin"

// RulesOut wants the installed program's version understood and accepted, and one that prints old refused.
func RulesOut(t *testing.T, need program.Need, old string, validate func() sdk.Validation) {
	t.Helper()
	sandbox.NeedProgram(t, need.Argv[0])
	require.NotEmpty(t, need.Found(t.Context()))
	require.NotContains(t, fmt.Sprint(validate().Problems), "or later")

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, need.Argv[0]), []byte("#!/bin/sh\necho '"+old+"'"), 0o700))
	refuses(t, need, dir, validate)
}

// RulesOutDebian11 wants the real program of Debian 11 refused, in `make test-slow`.
func RulesOutDebian11(t *testing.T, need program.Need, validate func() sdk.Validation) {
	t.Helper()
	if sandbox.Slow() {
		sandbox.NeedProgram(t, filepath.Join(oldPrograms, need.Argv[0]))
		refuses(t, need, oldPrograms, validate)
	}
}

func refuses(t *testing.T, need program.Need, dir string, validate func() sdk.Validation) {
	t.Helper()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	refused := validate()
	require.True(t, refused.Failed())
	require.Contains(t, fmt.Sprint(refused.Problems), "install "+need.Least+" or later")
}
