package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mattn/go-isatty"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// askBeforeDestroying names what a selector has picked, and narrows the request to just that.
func askBeforeDestroying(c *call, request *agentv1.ActRequest) error {
	stream, err := c.agent.Status(c.ctx, &agentv1.StatusRequest{Selector: request.GetSelector()})
	if err != nil {
		return err
	}
	answer, err := stream.Recv()
	if err != nil {
		return err
	}
	status, err := decode[report.Status](answer.GetDocument())
	if err != nil {
		return err
	}
	var names []string
	for _, service := range status.Services {
		names = append(names, string(service.Path))
	}
	warning := "this destroys the data of " + strings.Join(names, ", ")
	if !isatty.IsTerminal(os.Stdin.Fd()) {
		return fmt.Errorf("%s, so nothing was done; give --yes to confirm", warning)
	}
	fmt.Fprintf(os.Stderr, "holdfast: %s, for good. Type yes to go on: ", warning)
	if typed, _ := bufio.NewReader(os.Stdin).ReadString('\n'); !strings.EqualFold(strings.TrimSpace(typed), "yes") {
		return errors.New("nothing was done")
	}
	request.Selector, request.Confirmed = &agentv1.Selector{Terms: names}, true
	return nil
}
