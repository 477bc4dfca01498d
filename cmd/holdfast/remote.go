package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/api/trust"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	addressVariable = "HOLDFAST_ADDRESS"
	contextVariable = "HOLDFAST_CONTEXT"
	tokenVariable   = "HOLDFAST_API_TOKEN"
	caVariable      = "HOLDFAST_CA_FILE"
)

// remoteFlags have no EnvVars, as it matters whether the command line or the environment gave one.
func remoteFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "address", Usage: "use the network API at `HOST[:PORT]`; several, in turn [$" + addressVariable + "]"},
		&cli.StringFlag{Name: "token-file", Usage: "the `FILE` with the token for it [or the token in $" + tokenVariable + "]"},
		&cli.StringFlag{Name: "ca-file", Usage: "trust the certificates in `FILE`, if the nodes have your own [$" + caVariable + "]"},
		&cli.StringFlag{Name: "context", Usage: "take those three from the saved context `NAME` [$" + contextVariable + "]"},
	}
}

// endpoint says how to reach a cluster's network API. Without addresses, it is the agent on this machine.
type endpoint struct {
	Addresses []string `json:"addresses"`
	TokenFile string   `json:"token_file"`
	CAFile    string   `json:"ca_file,omitempty"`
}

// withFlags lays the command line over an endpoint.
func (c *call) withFlags(e endpoint) endpoint {
	if c.IsSet("address") {
		e.Addresses = list(c.Context, "address")
	}
	e.TokenFile, e.CAFile = cmp.Or(c.String("token-file"), e.TokenFile), cmp.Or(c.String("ca-file"), e.CAFile)
	return e
}

// endpoint goes by the command line, else by the environment, else by the context in use.
func (c *call) endpoint() (e endpoint, err error) {
	name, stateDir := c.String("context"), os.Getenv(stateDirVariable)
	switch {
	case name != "":
	case c.IsSet("address"):
		name, e.CAFile = localContext, os.Getenv(caVariable)
	case c.IsSet("state-dir") && c.String("state-dir") != stateDir:
		name = localContext
	case os.Getenv(addressVariable) != "":
		name, e.Addresses, e.CAFile = localContext, strings.Split(os.Getenv(addressVariable), ","), os.Getenv(caVariable)
	case os.Getenv(contextVariable) != "":
		name = os.Getenv(contextVariable)
	case stateDir != "":
		name = localContext
	}
	if name != localContext {
		saved, err := loadContexts()
		if err != nil {
			return e, err
		}
		if e, err = saved.find(cmp.Or(name, saved.Current, localContext)); err != nil {
			return e, err
		}
	}
	if name == "" { // the variables win over the context in use
		if e.CAFile = cmp.Or(os.Getenv(caVariable), e.CAFile); os.Getenv(tokenVariable) != "" {
			e.TokenFile = ""
		}
	}
	if e = c.withFlags(e); len(e.Addresses) == 0 && (c.IsSet("token-file") || c.IsSet("ca-file")) {
		return e, usageError("--token-file and --ca-file are for the network API, so give --address too")
	}
	return e, nil
}

func (e endpoint) target() (target client.Target, err error) {
	const maxFile = 1 << 20
	for _, text := range e.Addresses {
		address, err := client.ParseAddress(text)
		if err != nil {
			return target, usageError("--address: " + err.Error())
		}
		if !slices.Contains(target.Addresses, address) {
			target.Addresses = append(target.Addresses, address)
		}
	}
	token, source := []byte(os.Getenv(tokenVariable)), tokenVariable
	switch _, notAToken := trust.ParseToken(e.TokenFile); {
	case notAToken == nil:
		return target, usageError("--token-file takes the name of a file, as other users can read a command line")
	case e.TokenFile != "":
		if token, err = readAtMost(e.TokenFile, maxFile); err != nil {
			return target, fmt.Errorf("--token-file: %w", err)
		}
		source = e.TokenFile
	case len(token) == 0:
		return target, usageError("the network API needs a token: give --token-file, or set " + tokenVariable)
	}
	// PowerShell's > may write a byte order mark, or UTF-16.
	ascii := slices.DeleteFunc(token, func(b byte) bool { return b == 0 || b >= utf8.RuneSelf })
	if target.Token, err = trust.ParseToken(string(ascii)); err != nil {
		return target, fmt.Errorf("%s: %w", source, err)
	}
	if e.CAFile != "" {
		certificates, err := readAtMost(e.CAFile, maxFile)
		if err != nil {
			return target, fmt.Errorf("--ca-file: %w", err)
		}
		if target.Roots = x509.NewCertPool(); !target.Roots.AppendCertsFromPEM(certificates) {
			return target, fmt.Errorf("--ca-file: %s holds no certificate in PEM", e.CAFile)
		}
	}
	return target, nil
}

// connectRemote reads the token only once, as its file may be a pipe.
func (c *call) connectRemote(e endpoint) error {
	if c.target == nil {
		target, err := e.target()
		if err != nil {
			return err
		}
		target.Moved = func(from, to string) { complain(from + " is out of touch; going on with " + to) }
		c.target = &target
	}
	remote, err := client.Connect(c.ctx, *c.target)
	if err != nil {
		return err
	}
	c.conn, c.agent = remote, agentv1.NewAgentServiceClient(remote)
	return nil
}

// onThisMachine is for the action of a command that the network API cannot carry out.
func onThisMachine(action cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.IsSet("address") || c.IsSet("context") && c.String("context") != localContext {
			return usageError("`" + c.Command.HelpName + "` acts on the machine where it runs, so run it on the node without --address or --context")
		}
		return action(c)
	}
}

// needNode refuses to take "this node" for whichever happens to answer.
func (c *call) needNode(name string) error {
	if name == "" && c.target != nil {
		return usageError("name the node, as this machine is none")
	}
	return nil
}

// onOneNode is for a command on the very node that answers.
func onOneNode(action func(*call) error) cli.ActionFunc {
	return offline(exactly(0), func(c *call) error {
		e, err := c.endpoint()
		if err == nil && len(e.Addresses) > 1 {
			err = usageError("`" + c.Command.HelpName + "` acts on the node that it reaches, so give that one alone as --address")
		}
		if err == nil {
			err = c.connect()
		}
		if err != nil {
			return err
		}
		return action(c)
	})
}

// resume follows, through another node, the operations that a lost one had stored.
func (t *tracker) resume(ctx context.Context) error {
	const interval, longestLag = 250 * time.Millisecond, 30 * time.Second
	for seen := time.Now(); ; {
		waiting := slices.IndexFunc(t.results, func(r report.Result) bool { return r.State == report.Waiting })
		if waiting < 0 {
			return nil
		}
		if err := sleep.For(ctx, interval); err != nil {
			return err
		}
		awaited := t.results[waiting]
		operations, err := t.operationsOf(ctx, awaited.Operation)
		if err != nil && status.Code(err) != codes.Unknown || errors.Is(err, client.ErrNoAnswer) {
			return err
		}
		for _, operation := range operations {
			result := report.ResultOf(operation)
			i, ours := t.places[result.Name]
			if !ours || t.results[i].Operation != result.Operation {
				continue
			}
			if i == waiting {
				seen = time.Now()
			}
			if last := t.results[i]; last.State == report.Waiting && (last.State != result.State || last.Message != result.Message) {
				if err := t.note(result); err != nil {
					return err
				}
			}
		}
		if time.Since(seen) > longestLag {
			return fmt.Errorf("the node was lost, and the next does not know operation %d on %s; `holdfast status` shows how it stands",
				awaited.Operation, awaited.Name)
		}
	}
}

func (c *call) operationsOf(ctx context.Context, id uint64) ([]report.Operation, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.agent.ListOperations(ctx, &agentv1.ListOperationsRequest{Id: id})
	if err != nil {
		return nil, err
	}
	answer, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	listed, err := decode[report.Operations](answer.GetDocument())
	return listed.Operations, err
}
