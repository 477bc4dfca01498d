// Package metrics serves an agent's view to Prometheus.
package metrics

import (
	"context"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	scrapeTimeout = 10 * time.Second
	maxScrapes    = 4
)

// Metrics counts events, and reads all else at each scrape.
type Metrics struct {
	registry  *prometheus.Registry
	events    *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

// New has the Go runtime's and the process's metrics too.
func New(version string) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		events: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_events_total", Help: "Events on this node.",
		}, []string{"kind"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "holdfast_action_duration_seconds", Help: "How long whole starts and stops, and fencings, took on this node.",
			Buckets: prometheus.ExponentialBuckets(0.01, 4, 9),
		}, []string{"kind"}),
	}
	// A counter that begins at 1 shows no increase.
	for _, kind := range []cluster.EventKind{
		cluster.EventMember, cluster.EventLease, cluster.EventFence, cluster.EventCommand, cluster.EventProbe,
		cluster.EventPlace, cluster.EventStart, cluster.EventStop, cluster.EventKill, cluster.EventFailure, cluster.EventWarning,
	} {
		m.events.WithLabelValues(string(kind))
	}
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "holdfast_build_info", Help: "The agent's version.", ConstLabels: prometheus.Labels{"version": version},
	})
	build.Set(1)
	m.registry.MustRegister(m.events, m.durations, build, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Count notes an event of this node.
func (m *Metrics) Count(event cluster.Event) {
	m.events.WithLabelValues(string(event.Kind)).Inc()
	if event.Took != 0 && event.Resource == "" {
		m.durations.WithLabelValues(string(event.Kind)).Observe(time.Duration(event.Took).Seconds())
	}
}

// CountHook adds the counts of a hook.
func (m *Metrics) CountHook(counts func() (failed, dropped uint64)) {
	m.registry.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "holdfast_hook_missed_total", Help: "Events for which the hook failed or was too slow."},
		func() float64 {
			failed, dropped := counts()
			return float64(failed + dropped)
		}))
}

// Serve answers at /metrics in the background, until stop is called.
func (m *Metrics) Serve(listener net.Listener, status func(context.Context) (report.Status, error)) (stop func()) {
	m.registry.MustRegister(viewCollector(status))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{
		Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: 2 * scrapeTimeout, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 16 << 10,
	}
	go func() { _ = server.Serve(listener) }() // it returns only when stopped
	return func() { _ = server.Close() }
}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_"+name, help, labels, nil)
}

var (
	agentHealthy  = gauge("agent_healthy", "Whether the agent is a member in touch with Consul.")
	agentLeased   = gauge("agent_leased", "Whether the node holds its lease.")
	agentHalted   = gauge("agent_halted", "Whether the cluster waits for an operator after Consul was wiped or restored.")
	viewAge       = gauge("view_age_seconds", "The time since the agent's view was known to be current.")
	pairState     = gauge("pair_state", "1 for the state that a pair has. It is absent in any other cluster.", "state")
	nodeUp        = gauge("node_up", "Whether a node is a member.", "node")
	nodeFrozen    = gauge("node_frozen", "Whether a node is frozen or drained.", "node")
	fenceFailing  = gauge("node_failing_fence_devices", "How many of a node's fence devices failed their last test.", "node")
	probePassing  = gauge("probe_passing", "Whether a node passes a probe. It is absent while there is no result.", "probe", "node")
	serviceStatus = gauge("service_status", "1 for the status that a service has.", "service", "status")
	serviceWanted = gauge("service_wanted", "Whether a service has not been stopped or deleted.", "service")
	serviceFrozen = gauge("service_frozen", "Whether a service is frozen.", "service")
	serviceStuck  = gauge("service_stuck", "Whether a service waits for an operator or a node's return.", "service")
	running       = gauge("service_running", "Whether a service runs on a node.", "service", "node")
	unfit         = gauge("service_unfit", "Whether a node lacks something that a service needs.", "service", "node")
	failures      = gauge("service_failures", "A service's failures on a node that have neither expired nor been cleared.",
		"service", "node")
	replicaHealthy = gauge("replica_healthy", "Whether a replica is in sync with its primary.", "service", "resource", "node")
	replicaLag     = gauge("replica_lag_bytes", "How far a replica that receives is behind its primary.", "service", "resource", "node")
)

type viewCollector func(context.Context) (report.Status, error)

// Describe says nothing, which leaves the collector unchecked.
func (viewCollector) Describe(chan<- *prometheus.Desc) {}

func (look viewCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	status, err := look(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(agentHealthy, err)
		return
	}
	number := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	flag := func(desc *prometheus.Desc, set bool, labels ...string) {
		if set {
			number(desc, 1, labels...)
		} else {
			number(desc, 0, labels...)
		}
	}
	flag(agentHealthy, status.Agent.Trouble == "")
	flag(agentLeased, status.Agent.Leased)
	flag(agentHalted, status.Agent.InSafeMode)
	if age := status.Agent.ViewAge; age != nil {
		number(viewAge, *age)
	}
	if pair := status.Pair; pair != nil {
		for _, state := range report.PairStates {
			flag(pairState, pair.State == state, string(state))
		}
	}
	unknown := map[string]bool{}
	for _, node := range status.Nodes {
		if unknown[node.Name] = node.State == report.NodeUnknown; !unknown[node.Name] {
			flag(nodeUp, node.State == report.NodeUp || node.State == report.NodeLeaving, node.Name)
		}
		flag(nodeFrozen, node.Frozen || node.Drained, node.Name)
		number(fenceFailing, float64(len(node.FailingFenceChecks)), node.Name)
		for _, probe := range node.Probes {
			if probe.State != cluster.ProbePending {
				flag(probePassing, probe.State == cluster.ProbePassing, probe.Name, node.Name)
			}
		}
	}
	for _, service := range status.Services {
		name := string(service.Path)
		for _, s := range []spec.Status{spec.Up, spec.Down, spec.Warn, spec.NotApplicable, report.Unknown} {
			flag(serviceStatus, service.Status == s, name, string(s))
		}
		flag(serviceWanted, !service.Stopped && !service.Deleting, name)
		flag(serviceFrozen, service.Frozen, name)
		flag(serviceStuck, service.Failed != "" || service.Wait != nil && service.Wait.Stuck, name)
		for _, instance := range service.Instances {
			if unknown[instance.Node] {
				continue
			}
			flag(running, slices.Contains(service.RunningOn, instance.Node), name, instance.Node)
			flag(unfit, instance.Unfit != "", name, instance.Node)
			for _, replica := range instance.Replicas {
				if !instance.Holds {
					flag(replicaHealthy, replica.Healthy, name, replica.Resource, instance.Node)
				}
				if replica.Following != "" {
					number(replicaLag, float64(replica.LagBytes), name, replica.Resource, instance.Node)
				}
			}
		}
		for _, count := range service.Failures {
			number(failures, float64(count.Count), name, count.Node)
		}
	}
}
