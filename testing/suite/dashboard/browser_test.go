// Package dashboard_test drives the dashboard in Chromium.
package dashboard_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/performance"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

var screenshots = flag.String("screenshots", "", "save pictures of the pages in this `directory`")

func TestMain(m *testing.M) { lab.Main(m) }

type browser struct {
	t   testing.TB
	ctx context.Context
}

// newBrowser starts Chromium in a network namespace, by default the test's own. The test fails if a page throws or breaks its policy.
func newBrowser(t testing.TB, namespace string) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(sandbox.NeedProgram(t, "chromium")),
		chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.UserDataDir(t.TempDir()), chromedp.WSURLReadTimeout(3*lab.WaitLimit),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("force-prefers-reduced-motion", true),
		chromedp.NoSandbox, // in the test's namespaces everybody is root
	)
	if namespace != "" {
		nsenter := sandbox.NeedProgram(t, "nsenter")
		options = append(options, chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			cmd.Path, cmd.Args = nsenter, append([]string{nsenter, "--net=" + namespace}, cmd.Args...)
		}))
	}
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	ctx, _ := chromedp.NewContext(allocator)
	b := browser{t, ctx}
	b.resize(1280, 800)
	watching, stopWatching := context.WithCancel(ctx)
	messages, watched := chromedp.Console(watching), make(chan struct{})
	go func() {
		defer close(watched)
		for message, err := range messages {
			if err != nil || message.Source == "network" {
				continue
			}
			if message.Type == chromedp.ConsoleException || message.Type == chromedp.ConsoleError {
				assert.Failf(t, message.Text, "%s:%d", message.URL, message.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		stopWatching()
		<-watched
		_ = chromedp.Cancel(ctx) // it waits for Chromium to close its profile; stop kills one that will not
	})
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) resize(width, height int64) { b.do(chromedp.EmulateViewport(width, height)) }

// press sends each key with its text, as a keyboard does. chromedp would send the text apart, and the page could not prevent it.
func (b browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		for _, key := range keys {
			events := kb.Encode(key)
			events[0].Text = events[1].Text
			for _, event := range []int{0, len(events) - 1} {
				if _, err := cdp.Call(ctx, target, input.DispatchKeyEvent, *events[event]); err != nil {
					return err
				}
			}
		}
		return nil
	}))
}

// busy is the processor time that the page's thread has taken.
func (b browser) busy() (total time.Duration) {
	b.do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		if _, err := cdp.Call(ctx, target, performance.Enable, performance.EnableParams{TimeDomain: "threadTicks"}); err != nil {
			return err
		}
		result, err := cdp.Call(ctx, target, performance.GetMetrics, cdp.Empty{})
		for _, metric := range result.Metrics {
			if metric.Name == "ThreadTime" {
				total = time.Duration(metric.Value * float64(time.Second))
			}
		}
		return err
	}))
	return total
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return string(quoted)
}

// await waits for an expression to be true in the page.
func (b browser) await(expression string) {
	b.t.Helper()
	var err error
	for deadline := time.Now().Add(lab.WaitLimit); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		var holds bool
		if holds, err = chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")")); holds {
			return
		}
	}
	page, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
	b.shoot("failure")
	require.FailNowf(b.t, "gave up waiting for "+expression, "(%v) The page says: %.4000q", err, page)
}

func element(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%s)].find((e) => e.checkVisibility() && e.textContent.includes(%s))",
		quote(selector), quote(text))
}

// see waits for each text to be shown in an element that matches the selector.
func (b browser) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(element(selector, text))
	}
}

func (b browser) seeNo(selector string) {
	b.t.Helper()
	b.await("!" + element(selector, ""))
}

func (b browser) focused(selector string) {
	b.t.Helper()
	b.await("document.activeElement.matches(" + quote(selector) + ")")
}

// click waits for the element to be there and enabled. It is found and clicked in one step, as the page may change at any time.
func (b browser) click(selector, text string) {
	b.t.Helper()
	b.await("((e) => e && !e.disabled && (e.focus(), e.click(), true))(" + element(selector, text) + ")")
}

func (b browser) visit(page string) { b.await("location.hash = " + quote("#/"+page)) }

// open returns once the page of a service or a node is drawn, so that no click lands on the last one.
func (b browser) open(kind, name string) {
	b.t.Helper()
	b.visit(kind + "/" + name)
	b.see("h1", name)
}

func (b browser) signIn(token string) {
	b.t.Helper()
	b.focused("input[name=token]")
	b.await("document.activeElement.value = " + quote(token))
	b.press("\r")
}

// fits checks that the page does not scroll sideways.
func (b browser) fits() {
	b.t.Helper()
	b.await("document.documentElement.scrollWidth <= innerWidth")
}

func (b browser) shoot(name string) {
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}
