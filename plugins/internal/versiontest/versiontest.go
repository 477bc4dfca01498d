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

// RulesOut wants the installed program's version understood and accepted, and one that prints old refused.
func RulesOut(t *testing.T, need program.Need, old string, validate func() sdk.Validation) {
	t.Helper()
	sandbox.NeedProgram(t, need.Argv[0])
	require.NotEmpty(t, need.Found(t.Context()))
	require.NotContains(t, fmt.Sprint(validate().Problems), "or later")

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, need.Argv[0]), []byte("#!/bin/sh\necho '"+old+"'"), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	refused := validate()
	require.True(t, refused.Failed())
	require.Contains(t, fmt.Sprint(refused.Problems), "install "+need.Least+" or later")
}
