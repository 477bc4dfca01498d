package dashboard_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	apiPort = "7443"
	// markup is what a careless page would turn into an element.
	markup  = "<b id=planted>bold</b>"
	now     = ".verdict[aria-label=Now]"
	next    = ".verdict[aria-label='Next failure']"
	buttons = ".heading button"
	confirm = "dialog button.primary"
)

// visit is an administrator's browser on the lab's client. It talks to home; the service starts on owner, and fails over to heir.
type visit struct {
	*lab.Lab
	browser
	owner, heir, home *lab.Node
}

func TestAnAdministratorWatchesAndRunsAClusterInABrowser(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "/usr/lib/ocf/resource.d/pacemaker/Stateful")
	config := lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--api-listen", "0.0.0.0:" + apiPort}}}
	v := &visit{Lab: lab.New(t, lab.WithLongLease(config))}
	v.home = v.ConsulLeader()
	v.owner, v.heir = v.Except(v.home)[0], v.Except(v.home)[1]
	var namespace *os.File
	require.NoError(t, v.Client().InNetwork(func() (err error) {
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	defer namespace.Close()
	v.browser = newBrowser(t, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd()))
	for _, chapter := range []func(){v.setUp, v.enter, v.lookAround, v.command, v.failOver, v.beAReader, v.loseTouch} {
		chapter()
	}
}

func (v *visit) file(lines string) string {
	return fmt.Sprintf("[DEFAULT]\nnodes = %s %s %s\norchestrate = ha\n%s\n%s", v.owner, v.heir, v.home, lab.LeaseSuffices(), lines)
}

func (v *visit) setUp() {
	program := v.WriteFile("program.sh", "echo '"+markup+"'\nexec sleep infinity\n")
	app := "[app#1]\ntype = simple\nstart = /bin/sh " + program + "\n"
	web := v.file("probes = uplink\n\n[ip#1]\nname = 10.77.0.100\n\n" + app)
	v.Holdfast("apply", v.WriteFile("cluster.conf", "[probe#uplink]\ntype = link\ninterface = eth0\n"))
	v.Apply("web", web)
	v.WaitUp("web", v.owner)
	v.Apply("web", web+"# "+markup+"\n")
	v.Apply("cache", v.file("hard_affinity = web\n\n"+app))
	v.Apply("mail", v.file(app))
	v.Holdfast("apply", v.WriteFile("db.conf", fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\nfencing = lease\n\n"+
		"[app#1]\ntype = ocf\nagent = pacemaker:Stateful\npromotable = true\nparams = state=%s/state\n", v.heir, v.owner, lab.Local)))
	v.WaitUp("db", v.heir)
	v.WaitUp("cache", v.owner)
	v.WaitUp("mail", v.owner)
}

func (v *visit) token(name, role string) string {
	return v.home.Holdfast("token", "create", name, "--role", role)
}

func (v *visit) enter() {
	token := v.token("laptop", "operator")
	v.do(chromedp.Navigate("https://" + v.home.IP + ":" + apiPort + "/"))
	v.signIn("not-a-token")
	v.see("[role=alert]", "token")
	v.shoot("sign-in")
	v.signIn(token)
	v.see(now, "Everything is all right", "4 of 4 services up")
	v.await("document.cookie === '' && !JSON.stringify([localStorage, sessionStorage, location.href]).includes(" + quote(token) + ")")
	v.do(chromedp.Reload())
	v.see(".connection", "Live from "+v.home.Name)
	v.see(fmt.Sprintf("[data-service=web] [data-node=%s]", v.owner), "up")
	v.see("[data-service=db] .cell", "primary", "replica")
	v.see(next, "Ready for a failure")
	v.shoot("overview")
}

func (v *visit) lookAround() {
	v.press("/")
	v.focused("dialog input")
	v.press("we\r")
	v.see("h1", "web")
	v.see("[aria-label=Resources] tr", "ip#1", "app#1")
	v.see(".lead", "runs on "+v.owner.Name)
	v.shoot("service")
	v.click(".tabs a", "Logs")
	v.see(".log .output", markup)
	v.seeNo("#planted")
	v.shoot("logs")
	v.click(".tabs a", "File")
	v.see(".file .added", markup)
	v.seeNo("#planted")
	v.shoot("file")
	v.click(".episodes li:last-child a", "Revision")
	v.see(".file", "10.77.0.100")
	v.seeNo(".file .added")
	v.visit("service/db")
	v.see("[aria-label=Replicas] tr", v.heir.Name+"app#1primary", v.owner.Name+"app#1replica"+v.heir.Name)
	v.seeNo("[aria-label=Replicas] .warn")
	v.shoot("replicas")
	v.visit("service/" + markup)
	v.see("h1", "There is no service <b id=planted>")
	v.visit("node/" + v.owner.Name)
	v.see("[aria-label=Probes] tr", "uplinkpassing")
	v.see("[aria-label=Fencing]", "Lease"+lab.LongLease.String())
	v.see(".forecast", "web starts on "+v.heir.Name)
	v.shoot("node")
}

func (v *visit) command() {
	// A preview changes nothing, and Escape gives the focus back.
	v.click(buttons, "Drain")
	v.see("dialog", "would be interrupted", "web stops on "+v.owner.Name)
	v.press(kb.Escape)
	v.focused(buttons)
	assert.Contains(v.t, v.home.Holdfast("stop", "web", "--dry-run"), "cache would run, but not as it should")
	v.open("service", "web")
	v.click(buttons, "Stop")
	v.see("dialog", "cache would not run as it should")
	v.shoot("preview")
	v.click("dialog button", "Cancel")

	v.open("service", "mail")
	v.give("Switch", "mail starts on "+v.heir.Name)
	v.WaitUp("mail", v.heir)
	v.give("Restart", "mail stops on "+v.heir.Name)
	v.give("Clear", "Nothing would be interrupted")
	v.give("Freeze", "Nothing would be interrupted")
	v.give("Thaw", "Nothing would be interrupted")
	v.give("Stop", "mail would be interrupted")
	v.see(".title", "stopped")
	v.give("Start", "mail starts on")
	v.see("[aria-label=Commands] .about", "laptop")
	v.open("node", v.home.Name)
	v.give("Drain", "Nothing would be interrupted")
	refused := v.home.CLI("switch", "mail", "--to", v.home.Name, "--dry-run")
	assert.Error(v.t, refused.Err())
	assert.Regexp(v.t, "mail: the command would fail: .*drained", refused.Stdout)
	v.give("Undrain", "Nothing would be interrupted")
}

func (v *visit) give(button, preview string) {
	v.t.Helper()
	v.click(buttons, button)
	v.see("dialog .forecast", preview)
	v.click(confirm, button)
	v.see("dialog .outcome .badge", "done")
	if button == "Switch" {
		v.see("dialog .progress li", "mail on "+v.owner.Name+": stopped", "mail on "+v.heir.Name+": started")
		v.shoot("outcome")
	}
	v.click("dialog button", "Close")
	v.seeNo("dialog")
}

// seeFinding looks beyond the first few, as the test's own machine can add some, such as a full disk.
func (v *visit) seeFinding(text string) {
	v.t.Helper()
	v.await(element("[aria-label=Findings]", text) + " || " + element("[aria-label=Findings] button", "Show more") + "?.click()")
}

func (v *visit) failOver() {
	v.visit("")
	v.see(now, "Everything is all right")
	v.owner.PowerOff()
	v.see(fmt.Sprintf("[data-service=web] [data-node=%s]", v.heir), "up")
	v.see(now, v.owner.Name+" is out of the cluster", "4 of 4 services up")
	v.seeFinding(v.owner.Name + " is not in the cluster")
	v.see(next, "Not ready for a failure")
	v.see(".grid tbody tr:first-child", "No other node could take app#1 over from "+v.heir.Name)
	v.see(".episodes a", "failed over to "+v.heir.Name)
	v.shoot("failover")
	v.click(".episodes a", "failed over to "+v.heir.Name)
	v.see(".chart [data-service=web]", "interrupted for")
	v.see(".chart [data-service=web] .track:has(.running):has(.silent)", v.owner.Name)
	v.see(".chart [data-service=web] .track:has(.starting):has(.running)", v.heir.Name)
	v.see(".steps", "evicted "+v.owner.Name, v.owner.Name+" was lost")
	assert.Regexp(v.t, `web +`+v.owner.Name+` +silent`, v.home.Holdfast("timeline", "web"))
	v.shoot("timeline")

	v.click("[aria-label='Use the dark theme']", "")
	v.await("getComputedStyle(document.body).colorScheme === 'dark'")
	v.shoot("timeline-dark")
	v.resize(375, 720)
	pages := map[string]string{"timeline": "chart", "": "owners", "service/db": "ranking", "node/" + v.heir.Name: "forecast"}
	for page, ready := range pages {
		v.visit(page)
		v.see("."+ready, "")
		v.fits()
		v.shoot("phone-" + ready)
	}
	v.resize(1280, 800)
	v.click("[aria-label='Use the light theme']", "")
}

func (v *visit) beAReader() {
	token := v.token("kiosk", "read-only")
	v.visit("service/web")
	v.click("[aria-label='Sign out']", "")
	v.signIn(token)
	v.see(".heading", "The read-only role gives no commands")
	v.seeNo(buttons)
	v.click(".tabs a", "Logs")
	v.see("main", "The read-only role may not read logs")
	v.visit("")
	v.seeFinding("web would stay down if")
	v.home.Holdfast("token", "revoke", "kiosk")
	v.see(".entrance [role=alert]", "revoked")
}

func (v *visit) loseTouch() {
	v.signIn(v.token("cy", "operator"))
	v.see(".connection", "Live from "+v.home.Name)
	v.home.BlockConsul()
	v.see(".banner", v.home.Name+" is cut off from the cluster", "This view is")
	v.see(now, "Not known")
	v.shoot("cut-off")
	v.home.UnblockConsul()
	v.seeNo(".banner")

	// A network that drops everything closes no connection.
	v.visit("service/web")
	v.see(".lead", "runs on")
	v.home.Isolate()
	v.see(".banner", "No connection to "+v.home.Name)
	v.seeNo(".banner .cause") // such as the end of the last session
	v.see(buttons+":disabled", "Freeze")
	v.shoot("no-connection")
	v.Heal()
	v.see(".connection", "Live from "+v.home.Name)
	v.see(buttons+":enabled", "Freeze")
}
