package ocf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// The version of Pacemaker that the stand-ins answer as.
const (
	pacemakerVersion = "2.1.5"
	featureSet       = "3.16.1"
)

// call is one run of a stand-in.
type call struct {
	cluster
	attributes attributes
	instance   string
	getenv     func(string) string
	out        io.Writer
}

func openCall(getenv func(string) string, out io.Writer) (c call, err error) {
	c = call{instance: getenv("OCF_RESOURCE_INSTANCE"), getenv: getenv, out: out}
	if getenv(runVariable) == "" {
		c.Node = getenv("HOLDFAST_NODE")
		c.attributes = nodeAttributes{c.Node, sdk.Places{SharedRunDir: getenv(sharedVariable)}}
		return c, nil
	}
	err = readJSON(clusterFile(getenv(runVariable)), &c.cluster)
	c.attributes = sharedAttributes{c.cluster, getenv(stateVariable)}
	return c, err
}

func (c call) printf(format string, args ...any) error {
	_, err := fmt.Fprintf(c.out, format, args...)
	return err
}

// attrdUpdater ignores delays: a probe's fall and rise do the damping.
func (c call) attrdUpdater(args []string) error {
	o, err := parseOptions(`name,n= update,U,v,B,update-both= delete,D query,Q node,N= all,A update-delay,Y refresh,R
		delay,d= lifetime,l= set,s= section,S= quiet,q private,p`, args)
	if err != nil {
		return err
	}
	k := key{untilReboot, cmp.Or(o["node"], c.Node), o["name"]}
	switch {
	case o.has("update-delay") || o.has("refresh"):
		return nil
	case o.has("delete"):
		return setAttribute(c.attributes, k, "")
	case o.has("update") && !o.has("query"):
		return setAttribute(c.attributes, k, o["update"])
	}
	nodes := []string{k.node}
	if o.has("all") {
		nodes = c.liveNodes()
	}
	outcome := errNotSet
	for _, k.node = range nodes {
		value, err := c.attributes.get(k)
		if err != nil {
			return err
		}
		if value != "" {
			outcome = c.printf("name=%q host=%q value=%q\n", k.name, k.node, value)
		}
	}
	return outcome
}

func (c call) crmMaster(args []string) error {
	return c.crmAttribute(append([]string{"--promotion"}, args...))
}

func (c call) crmAttribute(args []string) error {
	o, err := parseOptions(`name,n,attr-name= update,v,attr-value= delete,D,delete-attr query,G,get-value node,N,U,uname,node-uname=
		lifetime,l= type,t= promotion,p resource,r= default,d= quiet,q,Q set-name,s= id,i= verbose,V`, args)
	if err != nil {
		return err
	}
	k := key{clusterWide, cmp.Or(o["node"], c.Node), o["name"]}
	switch where := cmp.Or(o["lifetime"], o["type"]); {
	case where == "reboot" || where == string(untilReboot) || where == "" && o.has("promotion"):
		k.scope = untilReboot
	case where == "forever" || where == string(forever) || where == "" && o.has("node"):
		k.scope = forever
	case where == string(clusterWide) || where == "":
		k.node = ""
	default:
		return usageError(fmt.Sprintf("holdfast keeps no attributes of the type %.40q", where))
	}
	if o.has("promotion") {
		k.name = scoreName(cmp.Or(o["promotion"], o["resource"], c.instance))
	}
	switch {
	case o.has("delete"):
		return setAttribute(c.attributes, k, "")
	case o.has("update") && !o.has("query"):
		return setAttribute(c.attributes, k, o["update"])
	}
	value, err := c.attributes.get(k)
	switch value = cmp.Or(value, o["default"]); {
	case err != nil:
		return err
	case value == "" && !o.has("default"):
		return errNotSet
	case o.has("quiet"):
		return c.printf("%s\n", value)
	}
	return c.printf("scope=%s  name=%s value=%s\n", k.scope, k.name, value)
}

func (c call) crmNode(args []string) error {
	o, err := parseOptions("name,n partition,p list,l cluster-id,i quorum,q", args)
	switch {
	case err != nil:
		return err
	case o.has("name"):
		return c.printf("%s\n", c.Node)
	case o.has("partition"):
		return c.printf("%s\n", strings.Join(c.liveNodes(), " "))
	case o.has("cluster-id"):
		return c.printf("%d\n", 1+slices.Index(c.nodes(), c.Node))
	case o.has("quorum"):
		return c.printf("1\n") // nothing is promoted without the lease
	case !o.has("list"):
		return usageError("an option is needed")
	}
	for i, node := range c.nodes() {
		state := "lost"
		if c.live(node) {
			state = "member"
		}
		err = errors.Join(err, c.printf("%d %s %s\n", i+1, node, state))
	}
	return err
}

// crmMon keeps Pacemaker's order of attributes, and one element a line, since agents grep it.
func (c call) crmMon(args []string) error {
	o, err := parseOptions("one-shot,1 as-xml,X output-as= inactive,r", args)
	if err != nil {
		return err
	}
	if !o.has("as-xml") && o["output-as"] != "xml" {
		return usageError("holdfast's stand-in prints only XML")
	}
	var nodes, resources strings.Builder
	for i, node := range c.nodes() {
		fmt.Fprintf(&nodes, `    <node name=%q id="%d" online="%t" standby="false" unclean="false" type="member"/>`+"\n", node, i+1, c.live(node))
		if !slices.Contains(c.running(), node) {
			continue
		}
		role := "Unpromoted"
		if node == c.primary() {
			role = "Promoted"
		}
		fmt.Fprintf(&resources, `    <resource id=%q resource_agent="ocf:%s:%s" role=%q active="true" orphaned="false" `+
			`managed="true" failed="false" nodes_running_on="1">`+"\n"+`      <node name=%q id="%d" cached="true"/>`+"\n    </resource>\n",
			c.instance, c.getenv("OCF_RESOURCE_PROVIDER"), c.getenv("OCF_RESOURCE_TYPE"), role, node, i+1)
	}
	return c.printf("<pacemaker-result>\n  <nodes>\n%s  </nodes>\n  <resources>\n%s  </resources>\n</pacemaker-result>\n", &nodes, &resources)
}

func (c call) crmResource(args []string) error {
	o, err := parseOptions("resource,r= meta,m get-parameter,g= locate,W ban,B clear,U node,N= quiet,Q", args)
	ban := key{untilReboot, cmp.Or(o["node"], c.Node), banName(c.instance)}
	switch {
	case err != nil:
		return err
	case o["resource"] != c.instance:
		return errNotSet
	case o.has("ban"):
		return setAttribute(c.attributes, ban, "true")
	case o.has("clear"):
		return setAttribute(c.attributes, ban, "")
	case o.has("get-parameter") && o.has("meta"):
		if value := c.getenv(metaPrefix + strings.ReplaceAll(o["get-parameter"], "-", "_")); value != "" {
			return c.printf("%s\n", value)
		}
		return errNotSet
	case !o.has("locate"):
		return usageError("holdfast's stand-in takes --locate, --meta with --get-parameter, --ban and --clear")
	}
	for _, node := range c.running() {
		switch {
		case o.has("quiet"):
			err = errors.Join(err, c.printf("%s\n", node))
		case node == c.primary(): // drbd looks for the older word
			err = errors.Join(err, c.printf("resource %s is running on: %s Master\n", c.instance, node))
		default:
			err = errors.Join(err, c.printf("resource %s is running on: %s\n", c.instance, node))
		}
	}
	return err
}

// cibadmin serves the agents' library, which passes the answer on to crm_mon.
func (c call) cibadmin(args []string) error {
	o, err := parseOptions("query,Q local,l", args)
	if err != nil || !o.has("query") {
		return cmp.Or(err, error(usageError("holdfast's stand-in takes only --query")))
	}
	var nodes strings.Builder
	for i, node := range c.nodes() {
		fmt.Fprintf(&nodes, "      <node id=\"%d\" uname=%q/>\n", i+1, node)
	}
	return c.printf("<cib crm_feature_set=%q validate-with=\"none\">\n  <configuration>\n    <nodes>\n%s    </nodes>\n"+
		"  </configuration>\n  <status/>\n</cib>\n", featureSet, &nodes)
}

// pacemakerd has agents ask crm_node for the node's name, which need not be the host's.
func (c call) pacemakerd(args []string) error {
	o, err := parseOptions("version,$ features,F", args)
	if err != nil || len(o) == 0 {
		return cmp.Or(err, error(usageError("holdfast's stand-in takes only --version")))
	}
	return c.printf("Pacemaker %s\n", pacemakerVersion)
}
