package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/client"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

const stateDirVariable = "HOLDFAST_STATE_DIR"

func stateDirFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "state-dir", Value: "/var/lib/holdfast", EnvVars: []string{stateDirVariable}, Usage: "the agent's state `DIR`",
	}
}

// commonFlags adds those that every command has.
func commonFlags(own ...cli.Flag) []cli.Flag {
	output := &cli.StringFlag{Name: "output", Aliases: []string{"o"}, Value: "text", Usage: "`FORMAT`: text or json"}
	return append(append(own, output, stateDirFlag()), remoteFlags()...)
}

// call is one run of a command.
type call struct {
	*cli.Context
	// ctx ends at Ctrl-C.
	ctx  context.Context
	json bool
	// agent is nil until connect.
	agent agentv1.AgentServiceClient
	conn  connection
	// target is set if the agent is reached over the network.
	target *client.Target
}

type connection interface {
	grpc.ClientConnInterface
	io.Closer
}

// offline makes the action of a command that may do without an agent.
func offline(arguments arity, action func(*call) error) cli.ActionFunc {
	return func(cliContext *cli.Context) error {
		format := cliContext.String("output")
		if format != "text" && format != "json" {
			return usageError(fmt.Sprintf("-o takes text or json, not %q", format))
		}
		if err := arguments.check(cliContext); err != nil {
			return err
		}
		for _, name := range cliContext.LocalFlagNames() {
			if cliContext.Value(name) == "" {
				return usageError("--" + name + " needs a value")
			}
		}
		ctx, stop := signal.NotifyContext(cliContext.Context, os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second Ctrl-C ends even a read that blocks
		c := &call{Context: cliContext, ctx: ctx, json: format == "json"}
		defer c.disconnect()
		return c.explained(action(c))
	}
}

// online makes the action of a command that talks to the agent.
func online(arguments arity, action func(*call) error) cli.ActionFunc {
	return offline(arguments, func(c *call) error {
		if err := c.connect(); err != nil {
			return err
		}
		return action(c)
	})
}

var errNoAgent = errors.New("no agent answers")

func (c *call) socket() string { return filepath.Join(c.String("state-dir"), client.SocketName) }

func (c *call) connect() error {
	c.disconnect()
	if e, err := c.endpoint(); err != nil {
		return err
	} else if len(e.Addresses) > 0 {
		return c.connectRemote(e)
	}
	conn, err := client.Dial(c.ctx, c.String("state-dir"))
	switch {
	case errors.Is(err, client.ErrWorkstation):
		return err
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("permission denied on %s; run this as the agent's user, usually root", c.socket())
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w at %s; start `holdfast agent` (from a package: `systemctl start holdfast`; on a new node: "+
			"`holdfast cluster init` or `join`), or name its directory with --state-dir or HOLDFAST_STATE_DIR", errNoAgent, c.socket())
	case err != nil:
		return fmt.Errorf("connecting to %s: %w", c.socket(), err)
	}
	c.conn, c.agent = conn, agentv1.NewAgentServiceClient(conn)
	return nil
}

func (c *call) disconnect() {
	if c.conn != nil {
		c.conn.Close()
	}
}

// explained puts gRPC's own errors in the user's terms.
func (c *call) explained(err error) error {
	where := c.socket()
	if remote, ok := c.conn.(*client.Remote); ok {
		where = remote.Address()
	}
	if errors.Is(err, client.ErrNodeLost) {
		return fmt.Errorf("%s was lost before it had answered; the command may have taken effect, as `holdfast operations` shows", where)
	}
	switch status.Code(err) {
	case codes.Canceled:
		return errors.New("interrupted; what the agent had begun may still take effect")
	case codes.DeadlineExceeded:
		return fmt.Errorf("the agent at %s does not answer; ask another node", where)
	case codes.Unavailable:
		return fmt.Errorf("the agent at %s has ended or restarted; what it had accepted carries on, as `holdfast status` shows", where)
	case codes.ResourceExhausted:
		if message := status.Convert(err).Message(); strings.Contains(message, "larger than max") {
			return fmt.Errorf("the request is too large for your role (%s); give fewer files or names at once", message)
		}
	case codes.Unimplemented:
		return errors.New("the agent is older than this command; run `holdfast node restart-agent`")
	}
	return err
}

// receive hands each message of a stream to take.
func receive[M any](stream grpc.ServerStreamingClient[M], take func(*M) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = take(message)
		}
		if err != nil {
			return err
		}
	}
}

// untilInterrupted makes Ctrl-C the proper end of a command that follows.
func (c *call) untilInterrupted(err error) error {
	if status.Code(err) == codes.Canceled && errors.Is(c.ctx.Err(), context.Canceled) {
		return nil
	}
	return err
}

func decode[D any](document []byte) (decoded D, err error) {
	if err = json.Unmarshal(document, &decoded); err != nil {
		err = fmt.Errorf("reading the agent's answer: %w", err)
	}
	return decoded, err
}
