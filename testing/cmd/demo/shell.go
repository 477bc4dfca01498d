package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const shellHelp = `This shell is on the client. Leave it to end the demo.
  holdfast status         any command, on the node of the prompt
  on n2                   talk to that node's agent from now on
  lab off|on|cut NODE     cut its power, switch it on, or cut it off
  lab heal                undo every cut
  curl ` + webURL + `
The service files are in this directory.
`

// shell gives a person a prompt that outlives any node.
func (d demo) shell() {
	listener, err := new(net.ListenConfig).Listen(d.t.Context(), "unix", filepath.Join(d.Dir, "demo.sock"))
	if err != nil {
		d.t.Fatalf("%v", err)
	}
	defer listener.Close()
	go func() {
		_ = (&http.Server{Handler: http.HandlerFunc(d.obey), ReadHeaderTimeout: time.Second}).Serve(listener)
	}()
	self, _ := os.Executable()
	var profile strings.Builder
	profile.WriteString("on() { case $1 in\n")
	for _, n := range d.Nodes() {
		fmt.Fprintf(&profile, "%s) export HOLDFAST_STATE_DIR='%s'; PS1='%[1]s\\$ ';;\n", n, n.StateDir)
	}
	fmt.Fprintf(&profile, "*) echo 'on n1, n2 or n3';; esac; }\nlab() { '%s' -tell '%s' \"$@\"; }\non n1\n", self, listener.Addr())
	// Ctrl-C is for the shell's commands, and must not end it.
	cmd := exec.CommandContext(context.Background(), "bash", "--rcfile", d.WriteFile(".profile", profile.String()), "-i")
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = d.Dir, os.Stdin, os.Stdout, os.Stderr
	say("%s", shellHelp)
	if err := d.Client().InNetwork(cmd.Start); err != nil {
		d.t.Fatalf("%v", err)
	}
	_ = cmd.Wait() // its status is that of the last command typed
}

func (d demo) obey(w http.ResponseWriter, r *http.Request) {
	verb, name, _ := strings.Cut(r.URL.Path[1:], "/")
	actions := map[string]func(*lab.Node){"off": (*lab.Node).PowerOff, "on": (*lab.Node).PowerOn, "cut": (*lab.Node).Isolate}
	if verb == "heal" {
		d.Heal()
		return
	}
	for _, n := range d.Nodes() {
		if n.Name == name && actions[verb] != nil {
			if verb != "on" || !n.IsOn() {
				actions[verb](n)
			}
			return
		}
	}
	fmt.Fprintln(w, "usage: lab off|on|cut NODE, or lab heal")
}

// tell is the shell's `lab` command.
func tell(socket string, words []string) error {
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "http://demo/"+strings.Join(words, "/"), nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stderr, response.Body)
	return err
}
