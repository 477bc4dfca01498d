package caps

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// warningsOf starts a service with one capped resource twice.
func warningsOf(t *testing.T, root string, stage sdk.Stage) (warnings []string) {
	keeper := Keeper{
		ServiceGroup: func(spec.Path) string { return root + "/web.svc" }, SharedRunDir: t.TempDir(),
		Warn: func(_ spec.Path, message string) { warnings = append(warnings, message) },
	}
	keeper.Update("web", &spec.Instance{Resources: []spec.Resource{{
		Resource: sdk.Resource{ID: "x#1", Type: "some"}, Stage: stage, Cuts: []sdk.Cut{{ProcessGroup: root + "/web.svc/x#1"}},
		Caps: spec.Caps{spec.CapPidsMax: {Number: 9}, spec.CapMemLimit: {Default: true}},
	}}})
	assert.Empty(t, warnings, "a node that does not run the service")
	keeper.Enforce("web", "x#1")
	keeper.Enforce("web", "x#1")
	require.NoError(t, keeper.Forget("web"))
	return warnings
}

func TestANodeWithoutControllersWarnsOnce(t *testing.T) {
	assert.Equal(t, []string{"[x#1] pg_pids_max has no effect: this node has no pids controller that the agent may use"},
		warningsOf(t, t.TempDir(), sdk.StageApp))
}

func TestAContainerIsSaidToEscape(t *testing.T) {
	assert.Contains(t, warningsOf(t, t.TempDir(), sdk.StageContainer),
		"[x#1] is not capped as written, since type some runs nothing in the resource's process group")
}

func TestTheAgentsOwnCgroupIsLeftAlone(t *testing.T) {
	own := sandbox.GroupRoot(t, sandbox.CgroupV2)
	agent := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, procgroup.Open(own).Start(agent))
	t.Cleanup(func() { _ = agent.Wait() })
	warnings := warningsOf(t, own, sdk.StageApp)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "--cgroup-root")
	assert.Equal(t, "domain", read(own, "cgroup.type"))
}

func TestACapThatLeftTheFileOutlivesTheAgentButNotTheProgram(t *testing.T) {
	root, shared := sandbox.GroupRoot(t, sandbox.CgroupV2), t.TempDir()
	roots, err := procgroup.V1Roots("", filepath.Base(root))
	require.NoError(t, err)
	if roots["pids"] == "" {
		sandbox.Lack(t, "the pids controller of cgroup v1")
	}
	t.Cleanup(func() { assert.NoError(t, procgroup.Open(roots["pids"]).Remove()) })
	newAgent := func(caps spec.Caps) *Keeper {
		keeper := &Keeper{
			ServiceGroup: func(spec.Path) string { return root + "/web.svc" }, SharedRunDir: shared,
			V1Roots: map[string]string{"pids": roots["pids"]}, Warn: func(_ spec.Path, message string) { t.Error(message) },
		}
		keeper.Update("web", &spec.Instance{Caps: caps, Resources: []spec.Resource{{Resource: sdk.Resource{ID: "x#1"}}}})
		return keeper
	}
	program := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, procgroup.Open(root+"/web.svc/x#1").Start(program))
	newAgent(spec.Caps{spec.CapPidsMax: {Number: 9}})
	next := newAgent(nil)
	assert.Equal(t, "9", read(roots["pids"], "web.svc/pids.max"))
	assert.Equal(t, "1", read(roots["pids"], "web.svc/pids.current"))

	require.NoError(t, program.Process.Kill())
	_ = program.Wait()
	next.Enforce("web", "x#1")
	assert.Equal(t, "max", read(roots["pids"], "web.svc/pids.max"))
}

func TestAGivenRootIsTheSameInEveryHierarchy(t *testing.T) {
	for _, given := range []string{"a/b", "/sys/fs/cgroup/unified/a/b", "/sys/fs/cgroup/freezer/a/b"} {
		roots, err := procgroup.V1Roots(given, "unused")
		require.NoError(t, err)
		if roots["memory"] == "" {
			sandbox.Lack(t, "the memory controller of cgroup v1")
		}
		assert.Equal(t, "/sys/fs/cgroup/memory/a/b", roots["memory"], given)
	}
}
