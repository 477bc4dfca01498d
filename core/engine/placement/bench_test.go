package placement

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// fleet runs services of three claims each, the i-th on the node home(i).
func fleet(services, nodes int, placement spec.Placement, home func(i int) int) *world {
	var names []string
	for i := range nodes {
		names = append(names, fmt.Sprintf("node%02d", i))
	}
	w := clusterOf(names...)
	for i := range services {
		path := fmt.Sprintf("svc%05d", i)
		svc := w.add(spec.Path(path), &spec.Policy{Nodes: names, Topology: spec.Failover, Orchestrate: spec.OrchestrateHA, Placement: placement})
		for _, report := range svc.Instances {
			report.Claims = []sdk.Claim{sdk.Claim("address:" + path), sdk.DeviceClaim(path), sdk.Claim("mount:" + path)}
		}
		svc.run(w.hold(svc, names[home(i)%nodes]))
	}
	return w
}

func evenly(i int) int { return i }

// cpuTime includes the garbage collector's, but no wait for a busy processor.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkPlaceAfterNodeLoss(b *testing.B) {
	for _, services := range []int{1000, 10000} {
		for _, layout := range []struct {
			name      string
			placement spec.Placement
			home      func(int) int
		}{
			{"spread", spec.PlaceSpread, evenly},
			{"all on the lost node", spec.PlaceNodesOrder, func(int) int { return 0 }},
		} {
			b.Run(fmt.Sprintf("%d services/%s", services, layout.name), func(b *testing.B) {
				w := fleet(services, 32, layout.placement, layout.home)
				w.evict(&w.Nodes[0], spec.ProofLease)
				require.NotEmpty(b, Place(w.Input).Decisions[0].Starts)
				b.ReportAllocs()
				runtime.GC()
				before := cpuTime(b)
				for b.Loop() {
					Place(w.Input)
				}
				b.ReportMetric((cpuTime(b)-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
			})
		}
	}
}

func BenchmarkPlaceSettled(b *testing.B) {
	for _, size := range [][2]int{{3, 3}, {1000, 32}} {
		b.Run(fmt.Sprintf("%d services on %d nodes", size[0], size[1]), func(b *testing.B) {
			w := fleet(size[0], size[1], spec.PlaceNodesOrder, evenly)
			b.ReportAllocs()
			for b.Loop() {
				Place(w.Input)
			}
		})
	}
}

func TestSettledServicesAllocateNothing(t *testing.T) {
	w := fleet(100, 3, spec.PlaceNodesOrder, func(int) int { return 0 })
	w.Services[1].Policy.Failback = true
	w.Services[2].Policy.Parents = []spec.Relation{{Service: w.Services[0].Path}}
	w.add("unstarted", &spec.Policy{Nodes: []string{"node00"}, Orchestrate: spec.OrchestrateStart})
	require.Empty(t, Place(w.Input).Decisions)
	assert.LessOrEqual(t, testing.AllocsPerRun(10, func() { Place(w.Input) }), 1.0, "the planner itself")
}
