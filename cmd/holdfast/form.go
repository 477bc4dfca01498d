//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/agent"
	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/peer"
	accessv1 "github.com/holdfast-ha/holdfast/proto/holdfast/access/v1"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const (
	defaultPort = 7420
	formTimeout = 20 * time.Second

	allowOpenFlag     = "allow-open-consul"
	allowOpenVariable = "HOLDFAST_ALLOW_OPEN_CONSUL"
)

func consulFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "consul", Usage: "use an existing Consul at these `ADDRESSES`, joined by commas; the CONSUL_* variables work too"},
		&cli.StringFlag{Name: "prefix", Usage: "the `PREFIX` of the cluster's keys in that Consul", DefaultText: consul.DefaultPrefix},
		&cli.StringFlag{Name: "consul-token-file", Usage: "the `FILE` with its ACL token"},
		&cli.StringFlag{Name: "consul-ca-file", Usage: "use HTTPS, and trust the authority in `FILE`"},
		&cli.StringFlag{Name: "consul-cert-file", Usage: "show it the certificate in `FILE`"},
		&cli.StringFlag{Name: "consul-key-file", Usage: "the `FILE` with that certificate's key"},
		&cli.BoolFlag{Name: allowOpenFlag, Usage: "use it even without ACLs, which makes root of all who reach it; also $" + allowOpenVariable},
	}
}

// allowsOpenConsul goes by the flag, else the variable, else what was saved.
func allowsOpenConsul(c *cli.Context, saved bool) (bool, error) {
	text := os.Getenv(allowOpenVariable)
	switch {
	case c.IsSet(allowOpenFlag):
		return c.Bool(allowOpenFlag), nil
	case text == "":
		return saved, nil
	}
	allowed, err := keyword.ParseBool(text)
	if err != nil {
		return false, usageError(allowOpenVariable + ": " + err.Error())
	}
	return allowed, nil
}

// givenConsulFlag names one of the flags for an existing Consul, if any is set.
func givenConsulFlag(c *cli.Context) string {
	for _, flag := range consulFlags() {
		if name := flag.Names()[0]; c.IsSet(name) {
			return "--" + name
		}
	}
	return ""
}

// overrideConsul lays the flags over saved settings.
func overrideConsul(c *cli.Context, saved setup.Consul) (_ setup.Consul, err error) {
	if c.IsSet("consul") {
		saved.Addresses = strings.Fields(strings.ReplaceAll(c.String("consul"), ",", " "))
	}
	if c.IsSet("prefix") && strings.Trim(c.String("prefix"), "/") == "" {
		return saved, usageError("--prefix cannot be empty")
	}
	saved.Prefix = cmp.Or(c.String("prefix"), saved.Prefix, consul.DefaultPrefix)
	for flag, path := range map[string]*string{
		"consul-token-file": &saved.TokenFile, "consul-ca-file": &saved.CAFile,
		"consul-cert-file": &saved.CertFile, "consul-key-file": &saved.KeyFile,
	} {
		if c.String(flag) != "" {
			if *path, err = filepath.Abs(c.String(flag)); err != nil {
				return saved, err
			}
		}
	}
	return saved, nil
}

func formFlags(own ...cli.Flag) []cli.Flag {
	return commonFlags(slices.Concat(own, []cli.Flag{
		&cli.StringFlag{Name: "listen", Usage: "the `IP[:PORT]` at which the other nodes reach this one", DefaultText: "its address, port 7420"},
		&cli.BoolFlag{Name: "witness", Usage: "vouch and vote, but run no services"},
	}, consulFlags())...)
}

func initCommand() *cli.Command {
	return &cli.Command{
		Name: "init", Usage: "set this machine up as the first node of a new cluster",
		Description: "Without --consul, holdfast runs a Consul of its own on each node.",
		Flags:       formFlags(&cli.StringFlag{Name: "node", Usage: "this node's `NAME`", DefaultText: "the short host name"}),
		Action:      onThisMachine(offline(exactly(0), initCluster)),
	}
}

func joinCommand() *cli.Command {
	return &cli.Command{
		Name: "join", Usage: "set this machine up as a node, with the line that `node allow` printed", ArgsUsage: "ADDRESS KEY",
		Flags: formFlags(), Action: onThisMachine(offline(exactly(2), joinCluster)),
	}
}

func shortHostName() string {
	host, _ := os.Hostname()
	name, _, _ := strings.Cut(strings.ToLower(host), ".")
	return name
}

func parseAddress(what, text string) (netip.AddrPort, error) {
	address, err := netip.ParseAddrPort(text)
	if ip, notIP := netip.ParseAddr(text); notIP == nil {
		address, err = netip.AddrPortFrom(ip, defaultPort), nil
	}
	if err != nil || address.Addr().IsUnspecified() || address.Port() == 0 {
		return address, usageError(what + " must be an IP or IP:PORT at which the other nodes reach the node, such as 10.0.0.1:7420")
	}
	return address, nil
}

// ownAddress is the one given, which must be this machine's, or else the only one that it has.
func ownAddress(c *call) (netip.AddrPort, error) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return netip.AddrPort{}, err
	}
	var all, v4, v6 []netip.Addr
	for _, address := range addresses {
		prefix, _ := netip.ParsePrefix(address.String())
		switch all = append(all, prefix.Addr()); {
		case !prefix.Addr().IsGlobalUnicast():
		case prefix.Addr().Is4():
			v4 = append(v4, prefix.Addr())
		default:
			v6 = append(v6, prefix.Addr())
		}
	}
	if c.IsSet("listen") {
		given, err := parseAddress("--listen", c.String("listen"))
		if err == nil && !given.Addr().IsLoopback() && !slices.Contains(all, given.Addr()) {
			err = fmt.Errorf("--listen: %s is not an address of this machine, which has %v", given.Addr(), all)
		}
		return given, err
	}
	if len(v4) == 0 {
		v4 = v6
	}
	if len(v4) != 1 {
		return netip.AddrPort{}, usageError(fmt.Sprintf("give --listen the address at which the other nodes reach this one; it has %v", all))
	}
	return netip.AddrPortFrom(v4[0], defaultPort), nil
}

func initCluster(c *call) error {
	stateDir := c.String("state-dir")
	node := setup.Node{
		Name: cmp.Or(strings.ToLower(c.String("node")), shortHostName()), Witness: c.Bool("witness"), Managed: !c.IsSet("consul"),
	}
	if err := spec.CheckName(node.Name); err != nil {
		return usageError("--node: " + err.Error())
	}
	if flag := givenConsulFlag(c.Context); flag != "" && node.Managed {
		return usageError(flag + " needs --consul")
	}
	saved, err := setup.Load(stateDir)
	if err != nil {
		return err
	}
	if saved.Name == node.Name && !saved.Joined && saved.Managed == node.Managed && c.agreesWith(saved) {
		return c.done(node.Name, "unchanged")
	}
	if _, id, err := agent.Remembered(stateDir); err != nil || id != "" || saved.Name != "" {
		return cmp.Or(err, fmt.Errorf("%s belongs to a cluster already; "+
			"to start afresh, stop the agent and any Consul that it started, and empty the directory", stateDir))
	}
	if node.Listen, err = ownAddress(c); err != nil {
		return err
	}
	key, err := peer.LoadKey(stateDir)
	if err != nil {
		return err
	}
	if !node.Managed {
		err = c.useConsul(&node, setup.Consul{}, "")
	} else if _, err = managed.Binary(); err == nil {
		err = managed.Found(stateDir, managed.Party{Name: node.Name, Key: key.Public(), Address: node.Listen})
	}
	if err != nil {
		return err
	}
	return c.saveNode(node, "the first node of a new cluster")
}

// agreesWith reports whether the flags that are given say what was saved.
func (c *call) agreesWith(saved setup.Node) bool {
	listen, _ := parseAddress("--listen", c.String("listen")) // a wrong one differs
	if c.IsSet("listen") && listen != saved.Listen || c.IsSet("witness") && c.Bool("witness") != saved.Witness {
		return false
	}
	if saved.Managed {
		return givenConsulFlag(c.Context) == ""
	}
	reach, reachErr := overrideConsul(c.Context, saved.Consul)
	open, openErr := allowsOpenConsul(c.Context, saved.AllowOpenConsul)
	return reachErr == nil && openErr == nil && reflect.DeepEqual(reach, saved.Consul) && open == saved.AllowOpenConsul
}

// worksWith reports whether this machine's agent is in touch with a cluster that has a given member.
func (c *call) worksWith(member netip.AddrPort, key string) bool {
	ctx, cancel := context.WithTimeout(c.ctx, formTimeout)
	defer cancel()
	conn, err := client.Dial(ctx, c.String("state-dir"))
	if err != nil {
		return false
	}
	defer conn.Close()
	// An error leaves a document empty, which does not decode.
	asked, _ := accessv1.NewAccessServiceClient(conn).GetCaller(ctx, &accessv1.GetCallerRequest{})
	caller, err := decode[report.Caller](asked.GetDocument())
	if err != nil || caller.Trouble != "" {
		return false
	}
	listed, _ := agentv1.NewAgentServiceClient(conn).ListNodes(ctx, &agentv1.ListNodesRequest{})
	nodes, err := decode[report.Nodes](listed.GetDocument())
	return err == nil && slices.ContainsFunc(nodes.Nodes, func(n report.Node) bool { return n.Key == key && n.Address == member.String() })
}

// useConsul checks that an existing Consul holds the given cluster, or none.
func (c *call) useConsul(node *setup.Node, base setup.Consul, wantID string) (err error) {
	if node.Consul, err = overrideConsul(c.Context, base); err != nil {
		return err
	}
	if node.AllowOpenConsul, err = allowsOpenConsul(c.Context, node.AllowOpenConsul); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, formTimeout)
	defer cancel()
	switch id, err := node.Consul.ClusterID(ctx); {
	case err != nil:
		return err
	case id == wantID:
		return agent.Config{Reach: node.Consul, AllowOpenConsul: node.AllowOpenConsul}.RefuseOpenConsul(ctx)
	case wantID == "":
		return fmt.Errorf("that Consul has a cluster under %s already; join it with `holdfast cluster join`, or give another --prefix",
			node.Consul.Prefix)
	}
	return fmt.Errorf("that Consul does not have the member's cluster under %s; check --consul and --prefix", node.Consul.Prefix)
}

// addressTowards is the one from which this machine would reach another. Nothing is sent.
func addressTowards(other netip.AddrPort) (netip.AddrPort, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(other))
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer conn.Close()
	return netip.AddrPortFrom(conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), defaultPort), nil
}

func joinCluster(c *call) error {
	stateDir := c.String("state-dir")
	member, err := parseAddress("ADDRESS", c.Args().First())
	if err != nil {
		return err
	}
	memberKey, err := peer.CheckPublic(c.Args().Get(1))
	if err != nil {
		return usageError("KEY is not a node's key: copy the whole line that `holdfast node allow` printed")
	}
	node, err := setup.Load(stateDir)
	if err != nil {
		return err
	}
	repeated := node.Name != "" && c.agreesWith(node)
	if c.IsSet("witness") {
		node.Witness = c.Bool("witness")
	}
	if c.IsSet("listen") {
		node.Listen, err = ownAddress(c)
	} else if !node.Listen.IsValid() {
		node.Listen, err = addressTowards(member)
	}
	if err != nil {
		return err
	}
	grant, err := c.enrol(node.Listen, member, memberKey)
	if repeated && !errors.Is(err, peer.ErrRefused) && c.worksWith(member, memberKey) { // that member may be down
		return c.done(node.Name, "unchanged")
	}
	if err != nil {
		return err
	}
	if name, id, err := agent.Remembered(stateDir); err != nil || id != "" && (id != grant.ClusterID || name != grant.Node) {
		return cmp.Or(err, fmt.Errorf("%s belongs to another cluster or name; "+
			"stop the agent and any Consul that it started, and remove all from it but node.key", stateDir))
	}
	node.Name, node.Managed, node.Joined = grant.Node, grant.Membership != nil, true
	if flag := givenConsulFlag(c.Context); flag != "" && node.Managed {
		return usageError(flag + " does not apply: holdfast manages this cluster's Consul")
	}
	if !node.Managed {
		err = c.useConsul(&node, grant.Consul, grant.ClusterID)
	} else if _, err = managed.Binary(); err == nil {
		err = managed.Join(stateDir, *grant.Membership)
	}
	if err != nil {
		return err
	}
	return c.saveNode(node, "a node of the cluster")
}

func (c *call) enrol(own, member netip.AddrPort, memberKey string) (setup.Grant, error) {
	key, err := peer.LoadKey(c.String("state-dir"))
	if err != nil {
		return setup.Grant{}, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, formTimeout)
	defer cancel()
	grant, err := setup.Enrol(ctx, key, own, member, memberKey)
	if errors.Is(err, peer.ErrRefused) {
		err = fmt.Errorf("%w; on a member, run `holdfast node allow %s %s`", err, shortHostName(), key.Public())
	}
	return grant, err
}

func (c *call) saveNode(node setup.Node, as string) error {
	if err := node.Save(c.String("state-dir")); err != nil {
		return err
	}
	return c.doneWithNotes(node.Name, fmt.Sprintf("set up at %s as %s", node.Listen, as),
		[]string{"Now start its agent: `systemctl enable --now holdfast`, or `holdfast agent`."})
}
