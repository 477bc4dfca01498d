package drivers

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

var emptyInstance = &spec.Instance{}

func (r *rig) shell(script string) []string {
	return []string{"/bin/sh", "-c", "cd '" + r.dir + "'; " + script}
}

// hooked is a puppet whose triggers sign the journal. The step called failing fails.
func (r *rig) hooked(action spec.Action, failing string) *spec.Resource {
	sign := func(name string) []string {
		return r.shell("echo " + name + " >>journal; [ " + name + " != '" + failing + "' ]")
	}
	resource := r.puppet(values{failing: "fail"})
	resource.Hooks = map[spec.Action]spec.Hooks{action: {
		BlockingPre: sign("blocking_pre"), Pre: sign("pre"), BlockingPost: sign("blocking_post"), Post: sign("post"),
	}}
	return resource
}

func (r *rig) perform(action spec.Action, resource *spec.Resource) error {
	r.subject(nil, resource).noteStart()
	call := callOf(port.CallKind(action), resource)
	call.Leader = true
	return r.Do(r.t.Context(), emptyInstance, call, nil).Err
}

func TestTriggersSurroundEveryActionAndOnlyBlockingOnesFailIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, action := range []spec.Action{spec.ActionStart, spec.ActionStop, spec.ActionRun, spec.ActionProvision, spec.ActionUnprovision} {
		steps := []string{"blocking_pre", "pre", string(action), "blocking_post", "post"}
		for i, failing := range steps {
			require.NoError(t, os.RemoveAll(r.dir+"/journal"))
			err := r.perform(action, r.hooked(action, failing))
			complaint := failing + "_" + string(action)
			switch failing {
			case "pre", "post":
				assert.NoError(t, err)
				assert.Equal(t, steps, r.journal())
				assert.Contains(t, r.log.String(), `resource="x#1" service=web trigger=`+complaint)
				continue
			case string(action):
				assert.EqualError(t, err, "failed to order")
			default:
				assert.EqualError(t, err, complaint+": /bin/sh exited with status 1")
			}
			assert.Equal(t, steps[:i+1], r.journal())
		}
	}
}

func TestAFailedTriggerThatDoesNotBlockIsInTheResult(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, action := range []spec.Action{spec.ActionStart, spec.ActionRun, spec.ActionStop} {
		result := r.Do(t.Context(), emptyInstance, callOf(port.CallKind(action), r.hooked(action, "post")), nil)
		require.NoError(t, result.Err)
		assert.Equal(t, []string{"post_" + string(action) + " failed: /bin/sh exited with status 1"}, result.Warnings)
	}
}

func TestTriggerKnowsItsResourceAndIgnoresTheDriversKeywords(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "secret")
	r := newRig(t)
	resource := r.puppet(values{"user": "no-such-user"})
	resource.Hooks = map[spec.Action]spec.Hooks{spec.ActionStart: {
		BlockingPre: r.shell(`echo "$HOLDFAST_SERVICE $OPENSVC_RID $HOLDFAST_FENCING_TOKEN [$CONSUL_HTTP_TOKEN]"`),
	}}
	require.NoError(t, r.do(port.CallStart, resource))
	command := callOf(port.CallCommand, resource)
	command.Command = r.shell("echo callout; exit 4")
	assert.EqualError(t, r.Do(t.Context(), nil, command, nil).Err, "/bin/sh exited with status 4")
	log, err := os.ReadFile(r.LogDir("web") + "/x#1.log")
	require.NoError(t, err)
	assert.Equal(t, "web x#1 7 []\ncallout\n", string(log))
}

func TestStartTriggersNeedTheLease(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *Config) { c.LeaseDeadline = boottime.Now })
	start := callOf(port.CallStart, r.hooked(spec.ActionStart, ""))
	start.Grant.LeaseDeadline = boottime.Now()
	assert.ErrorIs(t, r.Do(t.Context(), nil, start, nil).Err, sdk.ErrLeaseEnded)
	run := port.Call{Kind: port.CallRun, Resource: r.hooked(spec.ActionRun, ""), Grant: start.Grant}
	assert.ErrorIs(t, r.Do(t.Context(), nil, run, nil).Err, sdk.ErrLeaseEnded)
	assert.Empty(t, r.journal())

	assert.ErrorIs(t, r.do(port.CallStart, start.Resource), sdk.ErrLeaseEnded)
	assert.Equal(t, []string{"blocking_pre"}, r.journal(), "the lease ended under the first trigger")

	job := r.puppet(nil)
	job.Hooks = map[spec.Action]spec.Hooks{spec.ActionRun: {BlockingPost: r.shell("echo late >>journal")}}
	err := r.do(port.CallRun, job)
	assert.ErrorContains(t, err, "blocking_post_run: not run")
	assert.NotErrorIs(t, err, sdk.ErrLeaseEnded)
	assert.Equal(t, []string{"blocking_pre", "run"}, r.journal())
}

func TestTriggerMayOutlastItsGrantWhileTheLeaseIsRenewed(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *Config) { c.LeaseDeadline = func() boottime.Time { return grant().LeaseDeadline } })
	start := callOf(port.CallStart, r.puppet(nil))
	start.Resource.Hooks = map[spec.Action]spec.Hooks{spec.ActionStart: {Pre: r.shell("sleep 1"), Post: r.shell("echo post >>journal")}}
	start.Grant.LeaseDeadline = boottime.Now().Add(time.Second)
	require.NoError(t, r.Do(t.Context(), nil, start, nil).Err)
	assert.Equal(t, []string{"start", "post"}, r.journal())
}

const hang = "sleep 600 & echo $! >trigger.pid; wait"

func TestGuardsCutEndsStartTriggersAndSparesThoseOfStop(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		r := newRig(t, func(c *Config) { c.GroupRoot = root })
		cut := procgroup.Open(r.StartTriggerCut("web").ProcessGroup)
		resource := r.puppet(nil)
		resource.Hooks = map[spec.Action]spec.Hooks{
			spec.ActionStart: {BlockingPre: r.shell(hang)},
			spec.ActionStop:  {BlockingPre: r.shell("echo $$ >stop.pid; until [ -e gate ]; do sleep 0.01; done")},
		}
		started := r.begin(t.Context(), callOf(port.CallStart, resource), nil)
		child := r.processIn("trigger.pid")
		members, err := procgroup.Open(r.ServiceGroup("web")).Pids()
		require.NoError(t, err)
		assert.Contains(t, members, child.Pid)
		require.NoError(t, cut.Kill())
		assert.ErrorContains(t, receive(t, started), "blocking_pre_start: /bin/sh was killed by SIGKILL")
		awaitDeath(t, child)

		stopped := r.begin(t.Context(), callOf(port.CallStop, resource), nil)
		r.processIn("stop.pid")
		require.NoError(t, cut.Kill())
		require.NoError(t, procgroup.Open(r.Places("web", "x#1").ProcessGroup).Kill())
		r.write("gate", "")
		require.NoError(t, receive(t, stopped))
		assert.Equal(t, []string{"stop"}, r.journal())
	})
}

func TestCancelledStartEndsItsTriggerAndGoesNoFurther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	resource := r.puppet(nil)
	resource.Hooks = map[spec.Action]spec.Hooks{spec.ActionStart: {Pre: r.shell(hang)}}
	ctx, cancel := context.WithCancel(t.Context())
	started := r.begin(ctx, callOf(port.CallStart, resource), nil)
	child := r.processIn("trigger.pid")
	cancel()
	require.NoError(t, r.do(port.CallStop, resource))
	assert.False(t, alive(child))
	assert.ErrorIs(t, receive(t, started), context.Canceled)
	assert.Equal(t, []string{"stop"}, r.journal())
}

func TestStopEndsWhatADeadAgentsTriggerLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	left := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, procgroup.Open(r.StartTriggerCut("web").ProcessGroup+"/x#1@"+triggerPurpose).Start(left))
	require.NoError(t, r.do(port.CallStop, r.puppet(nil)))
	assert.EqualError(t, left.Wait(), "signal: killed")
}

func TestHangingTriggerFailsAStopOnlyIfItIsBlocking(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serving()
	stop := callOf(port.CallStop, r.puppet(nil))
	r.subject(nil, stop.Resource).noteStart()
	stop.Timeout = 10 * time.Second
	stop.Resource.Hooks = map[spec.Action]spec.Hooks{spec.ActionStop: {Pre: r.shell(hang)}}
	require.NoError(t, r.Do(t.Context(), nil, stop, nil).Err)
	awaitDeath(t, r.processIn("trigger.pid"))

	stop.Timeout = 500 * time.Millisecond
	stop.Resource.Hooks = map[spec.Action]spec.Hooks{spec.ActionStop: {BlockingPre: r.shell(hang)}}
	assert.ErrorIs(t, r.Do(t.Context(), nil, stop, nil).Err, context.DeadlineExceeded)
	assert.Equal(t, []string{"stop"}, r.journal())
}
