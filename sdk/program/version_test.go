package program

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAProgramThatSaysItIsTooOldIsRefused(t *testing.T) {
	tool := filepath.Join(t.TempDir(), "tool")
	need := Need{Argv: []string{tool}, Before: "tool V", Least: "4.10.0", Why: "lacks a flag"}
	require.NoError(t, need.Check(t.Context()), "it is missing")
	for _, c := range []struct {
		says string
		old  bool
	}{{"tool V4.10", false}, {"tool V4.9.12-1", true}, {"tool V10-dev", false}, {"tool V04.02.1(2)", true}, {"another 1.0", false}} {
		require.NoError(t, os.WriteFile(tool+".new", []byte("#!/bin/sh\necho '"+c.says+"'; exit 1"), 0o700))
		require.NoError(t, os.Rename(tool+".new", tool))
		assert.Equal(t, c.old, need.Check(t.Context()) != nil, c.says)
	}
}
