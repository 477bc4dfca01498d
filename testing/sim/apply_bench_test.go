package sim

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/agent/catalog"
	"github.com/holdfast-ha/holdfast/core/agent/savedview"
	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// BenchmarkApply measures the processor time that one more service costs a node, from the check of its file until
// it runs, is in the catalog and is in the saved view. Every service may run on every node. The simulator's own
// time is left out. Each round adds a service, so give a count: -benchtime 100x.
func BenchmarkApply(b *testing.B) {
	for _, services := range []int{1000, 10000} {
		b.Run(fmt.Sprint(services, " services"), func(b *testing.B) {
			c := newTimedCluster(b, services)
			c.applyOne() // the first reads all stored files, and writes the whole view and catalog
			runtime.GC()
			c.spent = 0
			for b.Loop() {
				c.applyOne()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(c.spent.Seconds()*1000/float64(b.N*candidates), "cpu-ms/node")
		})
	}
}

// timedCluster keeps its agents frozen, and works off what reaches them with its stopwatch running.
type timedCluster struct {
	*world
	b       *testing.B
	applier *admission.Applier
	// outputs bring each agent's saved view and catalog up to date.
	outputs []func()
	spent   time.Duration
}

func newTimedCluster(b *testing.B, services int) *timedCluster {
	c := &timedCluster{world: newLargeWorld(candidates), b: b}
	for range services {
		c.addSpreadService()
	}
	c.foundLarge()
	const together = 100 // every plan decides all that are starting
	for loaded := 0; loaded < services; loaded += together {
		c.load(c.setup.services[loaded : loaded+together])
		c.await("the services", c.running(loaded+together))
	}
	c.runFor(time.Second)
	require.NoError(b, c.failure)
	c.applier, c.meter = admission.NewApplier(c, drivers{}), nil
	for _, m := range c.machines {
		m.agent.frozen, m.pace = true, 0
		c.outputs = append(c.outputs, c.saver(m.agent), c.publisher(m.agent))
	}
	return c
}

func (c *timedCluster) processorTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now); err != nil {
		c.b.Fatal(err)
	}
	return time.Duration(now.Nano())
}

func (c *timedCluster) start() { c.spent -= c.processorTime() }
func (c *timedCluster) stop()  { c.spent += c.processorTime() }

func (c *timedCluster) runUntil(done func() bool) {
	for giveUp := c.now + time.Minute; !done(); {
		if c.runFor(100 * time.Microsecond); c.failure != nil || c.now > giveUp {
			c.b.Fatal("the apply does not end: ", c.failure)
		}
		for _, m := range c.machines {
			for a := m.agent; len(a.backlog) > 0; a.backlog = a.backlog[1:] {
				c.start()
				a.backlog[0]()
				a.node.View().Freeze()
				c.stop()
			}
		}
	}
}

func (c *timedCluster) applyOne() {
	c.addSpreadService()
	s := c.setup.services[len(c.setup.services)-1]
	request := &agentv1.ApplyRequest{Files: []*agentv1.File{{Name: string(s.path) + ".conf", Text: []byte(s.text())}}}
	c.start()
	application, err := c.applier.Apply(c.b.Context(), admission.Order{Request: request, Permit: func(admission.Stored) error { return nil }})
	c.stop()
	require.NoError(c.b, err)
	require.Equal(c.b, 1, application.Transactions, application.Problems)
	owner := strings.Fields(s.nodes)[0]
	c.runUntil(func() bool {
		for _, m := range c.machines {
			report, _ := m.agent.node.View().Entry(kv.InstanceKey(s.path, owner)).Record.(*cluster.Instance)
			if report == nil || report.Phase != cluster.Running {
				return false
			}
		}
		return true
	})
	c.start()
	for _, output := range c.outputs {
		output()
	}
	c.stop()
}

func (c *timedCluster) Stored(context.Context) (admission.Stored, error) {
	first := c.machines[0]
	return admission.StoredIn(first.agent.node.View().Freeze(), first.name), nil
}

func (c *timedCluster) Submit(_ context.Context, order command.Command) (change command.Change, err error) {
	answered := false
	c.machines[0].agent.node.Submit(order, func(written command.Change, failure error) { change, err, answered = written, failure, true })
	c.stop()
	defer c.start()
	c.runUntil(func() bool { return answered })
	return change, err
}

func (c *timedCluster) saver(a *agent) func() {
	writer := savedview.Writer{StateDir: c.b.TempDir(), Node: a.name}
	return func() { require.NoError(c.b, writer.Save(a.node.View().Freeze(), a.Wall())) }
}

// willingCatalog is a Consul that has no catalog nodes, and takes every transaction.
type willingCatalog struct{}

func (willingCatalog) RoundTrip(*http.Request) (*http.Response, error) {
	header := http.Header{"X-Consul-Index": {"1"}, "X-Consul-Lastcontact": {"0"}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader("null"))}, nil
}

func (c *timedCluster) publisher(a *agent) func() {
	client, err := api.NewClient(&api.Config{Address: "consul.invalid", HttpClient: &http.Client{Transport: willingCatalog{}}})
	require.NoError(c.b, err)
	idle, sights, always := make(chan struct{}, 1), make(chan catalog.Sight), make(chan struct{})
	close(always)
	look := func(ctx context.Context) (catalog.Sight, error) {
		idle <- struct{}{}
		select {
		case sight := <-sights:
			return sight, nil
		case <-ctx.Done():
			return catalog.Sight{}, ctx.Err()
		}
	}
	publisher := &catalog.Publisher{Config: catalog.Config{
		Client: client, Prefix: "holdfast/", Look: look, Changed: func() <-chan struct{} { return always }, Log: hclog.NewNullLogger(),
	}}
	go publisher.Run(c.b.Context())
	<-idle
	return func() {
		sights <- catalog.Sight{View: a.node.View().Freeze(), Self: a.node.Condition().Member}
		<-idle
		require.NoError(c.b, publisher.Failure())
	}
}
