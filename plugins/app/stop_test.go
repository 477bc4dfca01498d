package app

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAStopReportsWhatItKills(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		given  values
		urgent bool
		want   string
	}{
		"after the grace":   {`trap '' TERM`, values{"stop_grace": "100ms"}, false, "after SIGTERM"},
		"without the lease": {`trap '' TERM`, values{}, true, "after SIGTERM"},
		"orphans":           {`sleep 600 &`, values{"kill": "parent"}, false, "left behind by the main process"},
		"the stop command":  {`:`, values{"stop": "sleep 600", "stop_timeout": "100ms"}, false, "killed the stop command"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.given["start"] = "$DIR/program"
			s := newSubject(t, anyRoot(t), typeSimple, c.given)
			s.write("program", "#!/bin/sh\n"+c.script+"\necho ready\nexec sleep 600\n")
			require.NoError(t, s.start())
			s.awaitLog("ready")
			ctx, kills := sdk.WithStop(t.Context(), c.urgent)
			require.NoError(t, s.driver.Stop(ctx, s.r))
			require.Len(t, kills(), 1)
			assert.Contains(t, kills()[0], c.want)
			assert.Empty(t, s.pids())
		})
	}
}

func TestAnAppWhoseRecordIsLostIsStillStoppedByItsCommand(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, values{"start": "touch $DIR/up", "stop": "rm $DIR/up", "check": "test -f $DIR/up"})
	require.NoError(t, s.start())
	require.NoError(t, os.RemoveAll(s.r.Places.RunDir))
	s.r.Started = true
	assert.Equal(t, sdk.Status{State: sdk.Up}, s.status())
	require.NoError(t, s.stop())
	assert.NoFileExists(t, s.dir+"/up")
}
