package compliance

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestWhatComesOfAModule(t *testing.T) {
	const mendable = `case $1 in check) test -e "$0.done";; fix) touch "$0.done";; esac`
	for _, c := range []struct {
		script string
		fix    bool
		want   string
	}{
		{"echo first; echo last", true, "m: ok: last"},
		{"echo want password=sesame", true, "m: ok: want password=***"},
		{"exit 2", true, "m: n/a"},
		{"echo oops >&2; exit 3", false, "m: error: check exited with status 3: oops"},
		{mendable, false, "m: not ok, fixable"},
		{mendable, true, "m: fixed"},
		{`[ $1 = fix ] && exit 9; exit 1`, true, "m: not ok"},
		{`[ $1 = fixable ] && exit 2; echo $1; exit 1`, true, "m: not ok: its fix failed: fix"},
		{`[ $1 != check ]`, true, "m: not ok"},
		{"sleep 600", false, "m: error: check: timed out after 1s"},
		{"yes | head -c 5000000", false, "m: ok: y"},
	} {
		dir := t.TempDir()
		module := filepath.Join(dir, "m")
		require.NoError(t, os.WriteFile(module, []byte("#!/bin/sh\n"+c.script), 0o755))
		r := sdk.Resource{Places: sdk.Places{LogFile: dir + "/log", ProcessGroup: dir + "/group"}}
		modules := &spec.Compliance{Modules: []string{module, dir + "/absent"}, Timeout: time.Minute}
		if c.script == "sleep 600" {
			modules.Timeout = time.Second
		}
		results := Run(t.Context(), r, modules, c.fix, true)
		assert.Equal(t, c.want, results[0].String(), c.script)
		assert.Regexp(t, "^absent: error: .*no such file", results[1].String())
		log, err := os.ReadFile(r.Places.LogFile)
		require.NoError(t, err)
		assert.Less(t, len(log), 70<<10)
	}
}
