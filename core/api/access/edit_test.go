package access

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const service = `[DEFAULT]
nodes = n1 n2
app = shop
comment = 50
[app#1]
start = /bin/serve
`

func TestWhatAnEditNeeds(t *testing.T) {
	facts := config.Facts{Nodes: []config.NodeFacts{{Name: "n1"}, {Name: "n2"}, {Name: "n3"}}}
	facts.Cluster, _ = config.ParseCluster(spec.ClusterFileName, "[app#shared]\nstart = /bin/serve {app}\n")
	manifests := []sdk.Manifest{{Description: sdk.Description{Name: "app", Types: []sdk.Type{{
		Group: "app", Name: "simple", Default: true, Stage: sdk.StageApp,
		Keywords: []keyword.Keyword{{Name: "start", Kind: keyword.Command}, {Name: "user"}},
	}}}}}
	edit := func(text, settings string) string {
		for setting := range strings.SplitSeq(settings, ",") {
			var err error
			if key, value, set := strings.Cut(setting, "="); set {
				text, err = config.Set(text, key, value)
			} else if key != "" {
				text, err = config.Unset(text, key)
			}
			require.NoError(t, err)
		}
		return text
	}
	for _, c := range []struct {
		given, change string
		want          Role
	}{
		{"", "nodes=n3 n1,orchestrate=ha,recovery=restart,app#1.restart@n1=2", Operator},
		{"", "monitor_action=Switch freezestop", Operator},
		{"monitor_action=reboot", "comment=hello", Operator},
		{"monitor_action=reboot", "monitor_action=none", Root},
		{"priority=1", "app=other", Operator},
		{"", "priority=1", Prioritizer},
		{"priority=1", "priority", Prioritizer},
		{"priority={comment}", "comment=1", Prioritizer},
		{"", "monitor_action=switch reboot", Root},
		{"", "monitor_action@n9=crash", Root},
		{"", "monitor_action={app}", Root},
		{"monitor_action=crash,monitor_action@n1=none", "monitor_action@n1", Root},
		{"", "pre_monitor_action=/bin/true", Root},
		{"", "restore_from=store", Root},
		{"", "fencing=lease", Root},
		{"", "user=root", Root},
		{"", "env.restart=1", Root},
		{"", "app#1.start=/bin/other", Root},
		{"", "app#1.post_start@n9=/bin/true", Root},
		{"", "app#2.comment=new", Root},
		{"app#1.user=nobody", "app#1.user", Root},
		{"app#1.start=/bin/serve {app}", "app=other", Root},
		{"env.name={app},app#1.pre_stop=/bin/{env.name}", "app=other", Root},
		{"app#1.start,app#1.ref=shared", "app=other", Root},
		{"app#1.user@nodes=nobody", "nodes=n1,drpnodes=n2", Root},
	} {
		old, problems := config.Parse(config.Source{Path: "web", Text: edit(service, c.given)})
		require.NoError(t, problems.Err())
		need := ToReplace(t.Context(), old, edit(old.Source().Text, c.change), facts, manifests)
		assert.Equal(t, c.want, need.Role, "%s, then %s: %s", c.given, c.change, need.For)
	}
}
