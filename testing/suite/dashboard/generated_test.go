package dashboard_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/holdfast-ha/holdfast/core/api/dashboard"
	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// largeCluster has 1,000 services on 32 nodes. The first has replicas, and the last has failed if there is a reason.
func largeCluster(failure string) report.Status {
	status := report.Status{Cluster: markup, Agent: report.Agent{Node: "n1", Member: true, Leased: true}}
	for i := range 32 {
		status.Nodes = append(status.Nodes, report.Node{Name: fmt.Sprint("n", i+1), State: report.NodeUp})
	}
	for i := range 1000 {
		owner := status.Nodes[i%32].Name
		path := spec.Path(fmt.Sprintf("s%03d", i))
		service := report.Service{Summary: report.Summary{Path: path, Status: spec.Up, RunningOn: []string{owner}}}
		for _, node := range status.Nodes {
			instance := report.Instance{Node: node.Name, Status: spec.Down, Phase: cluster.Idle}
			if node.Name == owner {
				instance.Status, instance.Phase, instance.Holds = spec.Up, cluster.Running, true
			}
			service.Instances = append(service.Instances, instance)
		}
		status.Services = append(status.Services, service)
	}
	first, last := &status.Services[0], &status.Services[999]
	first.Instances = first.Instances[:2]
	first.Instances[0].Replicas = []report.Replica{{Resource: "db#1", Role: sdk.RolePrimary, State: sdk.CopyWhole, Healthy: true}}
	first.Instances[1].Replicas = []report.Replica{{
		Resource: "db#1", Role: sdk.RoleReplica, State: sdk.CopyWhole, Healthy: true, Following: "n1", Confirms: true,
		LagBytes: 3 << 20, Lag: cluster.Duration(1500 * time.Millisecond),
	}}
	if failure != "" {
		last.Status, last.RunningOn, last.Failed, last.Instances = spec.Down, []string{}, failure, []report.Instance{}
	}
	return status
}

// serveDocuments stands in for an agent. It sends each status that it is given, and loses the connection in the middle of a command.
func serveDocuments(t testing.TB, statuses <-chan report.Status) string {
	mux := http.NewServeMux()
	answer := func(name string, document any) {
		mux.HandleFunc("/v1/"+name, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(document) })
	}
	mux.Handle("/", dashboard.Handler())
	answer("session", report.Caller{Name: "laptop", Role: "operator", Key: "key", Calls: []string{"doctor"}, Verbs: []string{"VERB_CLEAR"}})
	answer("doctor", doctor.Diagnosis{Findings: []doctor.Finding{{Severity: doctor.Warning, Message: markup, Fix: markup}}})
	answer("timeline", report.Ownership{Spans: []report.Span{}, Events: []report.Event{{Time: time.Now(), Node: "n1", Message: markup}}})
	answer("explain", report.Explanation{Why: markup})
	answer("simulate", report.Simulation{Forecast: &report.Forecast{Steps: []report.Step{}, Unmet: []report.Unmet{}}})
	answer("act", report.Result{State: report.Waiting, Operation: 7})
	cleared := report.Operation{ID: 7, Command: "clear", State: report.Done, Message: "cleared"}
	answer("operations", report.Operations{Operations: []report.Operation{cleared}})
	mux.HandleFunc("/v1/status", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("follow") == "" {
			_ = json.NewEncoder(w).Encode(report.Status{Services: []report.Service{}})
			return
		}
		for http.NewResponseController(w).Flush() == nil {
			select {
			case status := <-statuses:
				_ = json.NewEncoder(w).Encode(status)
			case <-time.After(time.Second):
				_, _ = io.WriteString(w, "\n")
			case <-r.Context().Done():
				return
			}
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestThePagesStaySmallAndUsableWithAThousandServices(t *testing.T) {
	t.Parallel()
	statuses := make(chan report.Status, 2)
	address := serveDocuments(t, statuses)
	b := newBrowser(t, "")
	b.do(chromedp.Navigate(address))
	b.signIn("token")
	statuses <- largeCluster("")
	b.see(now, "1,000 of 1,000 services up")
	b.await("document.querySelectorAll('.grid tbody tr').length === 50")

	// The one in trouble comes to the top, and the update leaves the focus where it was.
	b.await("(document.querySelector('[data-service=s001] a').focus(), true)")
	statuses <- largeCluster(markup)
	b.see(now, "s999 is down")
	b.see(".grid tbody tr:first-child", "s999", markup)
	b.press(kb.ArrowDown)
	b.focused("[data-service=s002] a")
	b.see("aside .note", markup)
	b.see("aside .episodes", markup)
	b.seeNo("#planted")
	b.fits()
	b.shoot("large")

	b.click("footer button", "Next")
	b.see(".card footer", "51–100 of 1,000 services")
	b.click("input[type=search]", "")
	b.press("s77")
	b.await("document.querySelectorAll('.grid tbody tr').length === 10")

	b.visit("service/s000")
	b.see("[aria-label=Replicas] tr", "primary", "replican13 MiB · 1.5 s", "confirms writes")
	b.shoot("lag")

	// The outcome of a command is found even though its call ended first.
	b.open("service", "s999")
	b.click(buttons, "Clear")
	b.click(confirm, "Clear")
	b.see("dialog .outcome", "donecleared")
	b.seeNo("#planted")
}

// BenchmarkAnUpdateOfAThousandServices reports the page's own processor time, from a status's arrival until it is drawn.
func BenchmarkAnUpdateOfAThousandServices(b *testing.B) {
	statuses := make(chan report.Status, 1)
	address := serveDocuments(b, statuses)
	page := newBrowser(b, "")
	page.do(chromedp.Navigate(address))
	page.signIn("token")
	statuses <- largeCluster("")
	page.see(now, "1,000 of 1,000 services up")
	before := page.busy()
	for i := 0; b.Loop(); i++ {
		failure := fmt.Sprint("failure ", i)
		statuses <- largeCluster(failure)
		page.see(".why", failure)
	}
	b.ReportMetric(float64((page.busy()-before).Milliseconds())/float64(b.N), "page-ms/op")
}
