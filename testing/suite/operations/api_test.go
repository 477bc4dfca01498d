package operations

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// workstation is the lab's client, which has the nodes' addresses and a token.
type workstation struct {
	*lab.Lab
	t *testing.T
	// The service goes from the first to the second, and then to the third.
	first, second, third *lab.Node
	token, password      string
	tls                  *tls.Config
}

func TestAWorkstationRunsTheClusterWithOnlyAToken(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "/usr/lib/ocf/resource.d/pacemaker/Stateful")
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 3, NodeConfig: lab.NodeConfig{AgentFlags: []string{"--api-listen", "0.0.0.0:7443"}}}))
	nodes := leaderLast(l)
	w := &workstation{Lab: l, t: t, first: nodes[0], second: nodes[1], third: nodes[2], password: rand.Text()}
	w.token = w.first.Holdfast("token", "create", "laptop", "--role", "root", "--expires", "1d")
	for _, chapter := range []func(){w.apply, w.speakJSON, w.lookAround, w.flood, w.failOver, w.drain, w.revoke} {
		chapter()
	}
}

func (w *workstation) environment(token string) []string {
	return []string{
		"HOME=" + w.Dir, "HOLDFAST_API_TOKEN=" + token, "HOLDFAST_ADDRESS=" + w.first.IP + "," + w.second.IP + "," + w.third.IP,
	}
}

func (w *workstation) as(token string, args ...string) lab.Result {
	return w.Client().Run("env", append(append(append([]string{"-i"}, w.environment(token)...), w.Binary("holdfast")), args...)...)
}

// await repeats a command until it succeeds and prints a text.
func (w *workstation) await(text string, args ...string) (output string) {
	w.t.Helper()
	w.WaitOK(fmt.Sprintf("`holdfast %s` to say %q", strings.Join(args, " "), text), func() error {
		result := w.as(w.token, args...)
		if output = strings.TrimSpace(result.Stdout); result.Err() != nil {
			return result.Err()
		}
		return contains(output, text)
	})
	return output
}

func (w *workstation) must(args ...string) string {
	w.t.Helper()
	result := w.as(w.token, args...)
	require.NoError(w.t, result.Err(), args)
	return strings.TrimSpace(result.Stdout)
}

// background is a command that waits or follows.
type background struct {
	*workstation
	log   string
	ended chan error
}

func (w *workstation) begin(input string, args ...string) background {
	cmd := exec.CommandContext(w.t.Context(), w.Binary("holdfast"), args...)
	log, err := os.CreateTemp(w.Dir, "output")
	require.NoError(w.t, err)
	defer log.Close()
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = w.environment(w.token), strings.NewReader(input), log, log
	require.NoError(w.t, w.Client().InNetwork(cmd.Start))
	b := background{w, log.Name(), make(chan error, 1)}
	go func() { b.ended <- cmd.Wait() }()
	return b
}

func (b background) output() string {
	text, _ := os.ReadFile(b.log) // what is missing fails the test
	return string(text)
}

func (b background) awaitText(text string) {
	b.t.Helper()
	b.WaitOK("the command to say "+text, func() error { return contains(b.output(), text) })
}

func (b background) awaitEnd() error {
	b.t.Helper()
	b.Wait("the command to end", func() bool { return len(b.ended) > 0 })
	return <-b.ended
}

// awaitServed waits for the program to have the secret on a node, and for load balancers to be sent there alone.
func (w *workstation) awaitServed(on *lab.Node) {
	w.t.Helper()
	w.WaitOK("the program to be given the password on "+on.Name, func() error {
		given, _ := os.ReadFile(on.LocalPath("given"))
		return contains(string(given), fmt.Sprintf("%x", sha256.Sum256([]byte(w.password+"\n"))))
	})
	w.awaitHealth("web", on)
	w.awaitHealth("web?role=replica")
	w.awaitHealth("db", on)
}

// awaitHealth waits until just these nodes say yes.
func (w *workstation) awaitHealth(of string, healthy ...*lab.Node) {
	w.t.Helper()
	for _, n := range w.Nodes() {
		want := map[bool]int{true: http.StatusOK, false: http.StatusServiceUnavailable}[slices.Contains(healthy, n)]
		w.Wait(fmt.Sprintf("the health of %s to be %d on %s", of, want, n), func() bool {
			if !n.IsOn() {
				return true
			}
			code, _ := w.get(w.t.Context(), w.newBrowser(false), n, "/v1/health/"+of, "")
			return code == want
		})
	}
}

func (w *workstation) newBrowser(keepAlive bool) *http.Client {
	return &http.Client{Timeout: lab.WaitLimit, Transport: &http.Transport{
		DialContext: w.Client().Dial, TLSClientConfig: w.tls.Clone(), DisableKeepAlives: !keepAlive, ForceAttemptHTTP2: keepAlive,
	}}
}

// get returns 0 and the error, if there is no answer.
func (w *workstation) get(ctx context.Context, browser *http.Client, n *lab.Node, path, token string) (int, string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+n.IP+":7443"+path, nil)
	if err != nil {
		return 0, err.Error()
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := browser.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // what is missing fails the test
	return response.StatusCode, string(body)
}

func (w *workstation) apply() {
	w.tls = &tls.Config{RootCAs: x509.NewCertPool()}
	require.True(w.t, w.tls.RootCAs.AppendCertsFromPEM([]byte(w.await("CERTIFICATE", "cluster", "ca"))))
	setting := w.begin(w.password, "secret", "set", "web/password")
	require.NoError(w.t, setting.awaitEnd(), setting.output())
	program := w.WriteFile("program", `echo "$PASSWORD" | sha256sum > `+lab.Local+`/given; exec `+w.Binary("labserver"))
	applied := w.must("apply", "--wait",
		w.WriteFile("web.conf", web("/bin/sh "+program, w.first, w.second, w.third)+"secrets_environment = PASSWORD=web/password\n"),
		w.WriteFile("db.conf", fmt.Sprintf("[DEFAULT]\nnodes = %s %s %s\norchestrate = ha\nfencing = lease\nhard_affinity = web\n"+
			"[app#1]\ntype = ocf\nagent = pacemaker:Stateful\npromotable = true\nparams = state=%s/state\n", w.first, w.second, w.third, lab.Local)))
	assert.Contains(w.t, applied, "web: running on "+w.first.Name)
	w.Observe(lab.Address(webIP))
	w.awaitServed(w.first)
	w.awaitHealth("db?role=replica", w.second, w.third)
}

var viewAge = regexp.MustCompile(`"view_age[a-z_]*": ?[0-9.]+|\s`)

func (w *workstation) speakJSON() {
	browser := w.newBrowser(false)
	w.WaitOK("GET /v1/status to give the command's document", func() error {
		_, served := w.get(w.t.Context(), browser, w.second, "/v1/status", w.token)
		return contains(viewAge.ReplaceAllString(served, ""), viewAge.ReplaceAllString(w.second.Holdfast("status", "-o", "json"), ""))
	})
	_, elsewhere := w.get(w.t.Context(), browser, w.second, "/v1/health/web", "")
	code, unknown := w.get(w.t.Context(), browser, w.second, "/v1/health/nothing", "")
	assert.Equal(w.t, http.StatusServiceUnavailable, code)
	assert.Equal(w.t, elsewhere, unknown)
}

func (w *workstation) lookAround() {
	operator := w.must("token", "create", "dee", "--role", "operator")
	for _, command := range []string{
		"status web", "explain web", "operations", "events", "timeline web", "logs web", "schedule", "simulate --fail " + w.third.Name,
		"config show web", "config get web nodes --eval", "config history web", "plan " + w.Dir + "/web.conf", "secret list", "configmap list",
		"node list", "node export", "driver list", "driver show ip", "token list", "cluster ca", "version",
	} {
		result := w.as(operator, strings.Fields(command)...)
		assert.NoError(w.t, result.Err(), command)
	}
	assert.Contains(w.t, w.as(operator, "doctor").Stdout, " problem") // which fails if it finds something
	assert.Contains(w.t, w.as(operator, "secret", "show", "web/password").Stderr, "needs the root role")
	assert.Equal(w.t, w.password, w.must("secret", "show", "web/password"))
	assert.Contains(w.t, w.as(w.token, "secret", "delete", "holdfast-api/ca").Stderr, "is used by API tokens")
	rival := w.WriteFile("rival.conf", web("/bin/sleep 3600", w.first))
	assert.Contains(w.t, w.as(w.token, "validate", rival).Stderr, webIP, "only the cluster knows that the address is taken")
}

// flood lasts longer than a lease, and ends with more connections than a host may have.
// It is paced, to leave the processors to other tests.
func (w *workstation) flood() {
	program, logged := w.first.Process("labserver"), len(w.first.Log())
	reader := w.must("token", "create", "flood", "--role", "read-only")
	lasting, stop := context.WithCancel(w.t.Context())
	var flooders sync.WaitGroup
	defer flooders.Wait()
	defer stop()
	var refused atomic.Int64
	for _, kind := range []struct {
		path, token string
		keepAlive   bool
	}{{"/v1/health/web", "", true}, {"/v1/health/web", "", false}, {"/v1/status", reader, true}, {"/v1/status", "garbled", true}} {
		browser, pace := w.newBrowser(kind.keepAlive), time.Tick(3*time.Millisecond)
		for range 16 {
			flooders.Go(func() {
				defer browser.CloseIdleConnections()
				for ; lasting.Err() == nil; <-pace {
					if code, _ := w.get(lasting, browser, w.first, kind.path, kind.token); code == 0 || code == http.StatusTooManyRequests {
						refused.Add(1)
					}
				}
			})
		}
	}
	began := time.Now()
	w.Wait("the flood to outlast a lease", func() bool { return time.Since(began) > lab.LongLease+time.Second })
	before := refused.Load()
	var idle []net.Conn
	w.Wait("a connection to be refused", func() bool {
		for range 32 {
			conn, err := w.Client().Dial(w.t.Context(), "tcp", w.first.IP+":7443")
			require.NoError(w.t, err)
			idle = append(idle, conn)
		}
		return refused.Load() > before
	})
	for _, conn := range idle {
		conn.Close()
	}
	assert.NotContains(w.t, w.first.Log()[logged:], "the lease has ended")
	assert.True(w.t, program.Alive())
}

// failOver has commands wait on the node that loses its power. The only other address that they have comes later.
func (w *workstation) failOver() {
	const spare = "10.77.0.200"
	gate := w.Dir + "/gate"
	w.await("slow", "apply", w.WriteFile("slow.conf", fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = no\n[app#1]\ntype = simple\n"+
		"start = /bin/sleep 3600\nblocking_pre_start = /bin/sh %s\n", w.third, w.WriteFile("wait", "until [ -e "+gate+" ]; do sleep 0.2; done"))))
	w.await("slow", "status", "slow", "--address", w.first.IP)
	events := w.begin("", "events", "--follow", "--address", w.first.IP+","+spare)
	events.awaitText("slow: applied")
	start := w.begin("", "start", "slow", "--address", w.first.IP+","+spare)
	start.awaitText("slow: ")
	w.third.AddAddress(spare + "/24")
	w.first.PowerOff()
	start.awaitText("going on with " + spare)
	require.NoError(w.t, os.WriteFile(gate, nil, 0o644))
	require.NoError(w.t, start.awaitEnd(), start.output())

	w.awaitServed(w.second)
	w.awaitHealth("db?role=replica", w.third)
	w.WaitOK("the events to tell of the failover", func() error { return contains(events.output(), w.second.Name+" start   web") })
	assert.Equal(w.t, 1, strings.Count(events.output(), "slow: applied"), "the second node repeats nothing")
	assert.Contains(w.t, events.output(), "(by token:laptop)")
}

func (w *workstation) drain() {
	operator := w.must("token", "create", "kiosk", "--role", "operator")
	assert.Contains(w.t, w.as(operator, "node", "freeze").Stderr, "name the node")
	assert.Contains(w.t, w.as(operator, "node", "confirm-down", w.first.Name).Stderr, "needs the on-call role")
	onCall := w.must("token", "create", "cy", "--role", "on-call")
	assert.NotContains(w.t, w.as(onCall, "node", "confirm-down", w.first.Name).Stderr, "permission denied")

	w.must("context", "set", "lab", "--address", w.third.IP, "--token-file", w.WriteFile("kiosk.token", operator))
	require.NoError(w.t, w.as("", "--context", "lab", "node", "drain", w.second.Name).Err())
	w.awaitServed(w.third)
	assert.Contains(w.t, w.must("events", "--address", w.third.IP), "node drain "+w.second.Name+" (by token:kiosk)")
}

func (w *workstation) revoke() {
	backup := w.Dir + "/backup.tgz"
	w.must("cluster", "backup", backup, "--address", w.third.IP)
	saved := sh(w.t, `tar -xzOf "$1"`, backup)
	assert.Contains(w.t, saved, fmt.Sprintf("%x", sha256.Sum256([]byte(w.token))))
	for _, secret := range []string{strings.Split(w.token, "_")[2], w.password, "PRIVATE KEY"} {
		assert.False(w.t, strings.Contains(saved+w.second.Log()+w.third.Log(), secret))
	}

	following := w.begin("", "mon", "--address", w.second.IP)
	following.awaitText("seen from")
	w.third.Holdfast("token", "revoke", "laptop")
	require.Error(w.t, following.awaitEnd())
	assert.Contains(w.t, following.output(), "the token laptop has been revoked")
	w.third.Holdfast("cluster", "restore", backup)
	assert.Contains(w.t, w.as(w.token, "status").Stderr, "the token laptop has been revoked")
	assert.NotContains(w.t, w.third.Holdfast("token", "list"), "\nann ")
}
