// Command puppet is a driver that misbehaves to order. Its name is that of its
// file, and its version is the last line of that file.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

type puppet struct{ name, version string }

func main() {
	self, _ := os.Open("/proc/self/exe")
	info, _ := self.Stat()
	tail := make([]byte, 16)
	_, _ = self.ReadAt(tail, info.Size()-16)
	name := strings.TrimPrefix(filepath.Base(os.Args[0]), "holdfast-driver-")
	if name == "misnamed" {
		name = "other"
	}
	sdk.Serve(puppet{name, string(tail[bytes.LastIndexByte(tail, '\n')+1:])})
}

func (p puppet) Describe() sdk.Description { return sdk.Description{Name: p.name, Version: p.version} }

func note(r sdk.Resource, line string) {
	journal, err := os.OpenFile(r.String("journal"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		defer journal.Close()
		fmt.Fprintln(journal, line)
	}
}

// obey does what the keyword named after the call says.
func obey(ctx context.Context, r sdk.Resource, call string) error {
	note(r, call)
	sdk.Logger(ctx).Info("obeying", "call", call)
	for _, order := range r.List(call) {
		switch order {
		case "fail":
			return errors.New("failed to order")
		case "crash":
			os.Exit(3)
		case "first-time-only":
			if os.Mkdir(r.String("journal")+".once", 0o700) != nil {
				return nil
			}
		case "command":
			command := exec.Command("sleep", "600")
			if err := command.Start(); err != nil {
				return err
			}
			_ = os.WriteFile(r.String("journal")+".pid", fmt.Append(nil, command.Process.Pid), 0o600)
		case "hang":
			time.Sleep(time.Hour)
		case "wait":
			<-ctx.Done()
		case "gate":
			for _, err := os.Stat(r.String("journal") + ".gate"); err != nil; _, err = os.Stat(r.String("journal") + ".gate") {
				time.Sleep(5 * time.Millisecond)
			}
		case "linger":
			time.Sleep(200 * time.Millisecond)
		case "sign":
			note(r, call+" ends")
		}
	}
	return nil
}

func (puppet) Validate(_ context.Context, r sdk.Resource, _ bool) sdk.Validation {
	return sdk.Validation{OrderKey: r.Places.ProcessGroup}
}

func (puppet) Start(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	return obey(ctx, r, "start")
}

func (puppet) Stop(ctx context.Context, r sdk.Resource) error { return obey(ctx, r, "stop") }

func (p puppet) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	return sdk.Status{State: sdk.Up, Foreign: r.Bool("foreign"), Detail: fmt.Sprint(p.version, " ", os.Getpid())}, obey(ctx, r, "status")
}

func (puppet) Watch(ctx context.Context, _ sdk.Resource, changed func()) error {
	changed()
	<-ctx.Done()
	return nil
}

func (puppet) Reload(ctx context.Context, previous, r sdk.Resource, _ sdk.Grant) error {
	note(r, previous.String("colour")+" to "+r.String("colour"))
	return obey(ctx, r, "reload")
}

func (puppet) Provision(ctx context.Context, r sdk.Resource, leader bool) (bool, error) {
	return leader, obey(ctx, r, "provision")
}

func (puppet) Unprovision(ctx context.Context, r sdk.Resource, _ bool) error {
	return obey(ctx, r, "unprovision")
}

func (puppet) Run(ctx context.Context, r sdk.Resource, _ sdk.Grant) error { return obey(ctx, r, "run") }

func (puppet) Info(_ context.Context, r sdk.Resource) (map[string]string, error) {
	facts := map[string]string{"group": r.Places.ProcessGroup}
	for _, sibling := range r.Siblings {
		facts["siblings"] += fmt.Sprintf("%s/%d ", sibling.ID, len(sibling.Siblings))
	}
	return facts, nil
}
