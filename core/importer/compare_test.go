package importer_test

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/importer"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the configurations that are compared with Pacemaker")
	seedCount = flag.Uint64("seeds", 12, "how many configurations are compared with Pacemaker")
)

// whereabouts has the nodes of each primitive. Those of its promoted instance are under its id and promotedSuffix.
type whereabouts map[string][]string

const promotedSuffix = " promoted"

// Pacemaker is shown the cluster as holdfast would have it, before and after the loss of each node, and must leave it so.
// Where it would not, the report must have said why. No report excuses a node on which Pacemaker would never run a resource.
func TestImportedServicesRunWherePacemakerWouldRunThem(t *testing.T) {
	sandbox.NeedProgram(t, "crm_simulate")
	host := realDrivers(t)
	var agreed, excused, disabled int
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		g := generate(seed)
		result, err := translate("pacemaker", validator(t, host), input(g.cib(true, "")))
		require.NoError(t, err)
		c := comparison{t: t, generated: g, result: result, drivers: host, permitted: map[string]whereabouts{}}
		for _, lost := range append([]string{""}, generatedNodes...) {
			online := slices.DeleteFunc(slices.Clone(generatedNodes), func(node string) bool { return node == lost })
			ours := c.underHoldfast(lost, online)
			theirs := c.underPacemaker(true, online, ours)
			for _, top := range g.tops {
				for _, id := range c.keysOf(top) {
					switch {
					case c.isDisabled(id):
						disabled++
					case slices.Equal(ours[id], theirs[id]):
						agreed++
					case c.isPermitted(id, ours[id], theirs[id]) && c.isExcused(top, ours[id], theirs[id]):
						excused++
					default:
						t.Errorf("-seed %d, without %q: %s runs on %v, and under Pacemaker on %v", seed, lost, id, ours[id], theirs[id])
					}
				}
			}
		}
		if t.Failed() && *seedCount == 1 {
			t.Log(g.cib(true, ""))
			for _, file := range result.Files {
				t.Log(file.Path, "\n", file.Text())
			}
		}
	}
	t.Logf("%d placements agree, %d differ as reported, and %d are of disabled services", agreed, excused, disabled)
	if *seedCount > 1 {
		assert.Greater(t, agreed, 2*(excused+disabled))
	}
}

type comparison struct {
	t *testing.T
	*generated
	result  *importer.Result
	drivers config.Drivers
	// permitted is what Pacemaker runs on a node that is the only one.
	permitted map[string]whereabouts
}

func (c comparison) keysOf(top *generatedTop) []string {
	if top.kind == "promotable" {
		return []string{top.primitives[0], top.primitives[0] + promotedSuffix}
	}
	return top.primitives
}

// serviceOf returns the service that has a primitive, its DEFAULT section, and the primitive's own.
func (c comparison) serviceOf(id string) (service importer.Summary, head, section string) {
	line := "\ninstance = " + strings.TrimSuffix(id, promotedSuffix) + "\n"
	for _, service := range c.result.Services {
		file := c.result.Files[slices.IndexFunc(c.result.Files, func(f importer.File) bool { return f.Path == service.File })]
		sections := strings.Split(file.Text(), "\n[")
		if i := slices.IndexFunc(sections, func(section string) bool { return strings.Contains(section, line) }); i >= 0 {
			return service, sections[1], sections[i]
		}
	}
	require.FailNow(c.t, "no service has "+id)
	return service, "", ""
}

func (c comparison) isDisabled(id string) bool {
	service, _, _ := c.serviceOf(id)
	return service.Disabled
}

func (c comparison) underHoldfast(lost string, online []string) whereabouts {
	request := &agentv1.SimulateRequest{Fail: strings.Fields(lost), Apply: apiFiles(configuration(c.result.Files))}
	var nodes []string
	for _, node := range generatedNodes {
		nodes = append(nodes, fmt.Sprintf(`{"name": %q, "state": "active", "epoch": 1, "watchdog": "10s"}`, node))
	}
	answer, err := admission.Simulate(c.t.Context(), []byte(`{"nodes": [`+strings.Join(nodes, ",")+`]}`), request, c.drivers)
	require.NoError(c.t, err)
	var simulation report.Simulation
	require.NoError(c.t, json.Unmarshal(answer.GetDocument(), &simulation))
	require.True(c.t, simulation.Valid, "%v", simulation.Problems)
	found := whereabouts{}
	for _, top := range c.tops {
		for _, id := range top.primitives {
			service, head, section := c.serviceOf(id)
			if service.Disabled || strings.Contains(section, "disable = true") {
				continue
			}
			i := slices.IndexFunc(simulation.Services, func(s report.Summary) bool { return string(s.Path) == service.Name })
			if found[id] = simulation.Services[i].RunningOn; top.kind == "promotable" {
				listed := strings.Fields(regexp.MustCompile(`(?m)^nodes = .*`).FindString(head))
				found[id+promotedSuffix] = found[id]
				found[id] = slices.DeleteFunc(slices.Clone(online), func(node string) bool { return !slices.Contains(listed, node) })
			}
		}
	}
	return found
}

// status describes a cluster in which the resources run as given, and each replica is fit to be promoted.
func (c comparison) status(online []string, now whereabouts) string {
	var text strings.Builder
	for i, node := range generatedNodes {
		if !slices.Contains(online, node) {
			fmt.Fprintf(&text, "<node_state id='%d' uname='%s' in_ccm='false' crmd='offline' join='down' expected='down'/>", i+1, node)
			continue
		}
		var history string
		var scores []string
		for _, top := range c.tops {
			for _, id := range top.primitives {
				action, agent, score := "start", "Dummy", "1"
				if slices.Contains(now[id+promotedSuffix], node) {
					action, score = "promote", "10"
				}
				if top.kind == "promotable" {
					agent, scores = "Stateful", append(scores, "master-"+id, score)
				}
				if slices.Contains(now[id], node) {
					const key = "1:1:0:00000000-0000-0000-0000-000000000000"
					history += fmt.Sprintf("<lrm_resource id='%s' class='ocf' provider='heartbeat' type='%s'><lrm_rsc_op id='%[1]s_last_0' "+
						"operation='%[3]s' call-id='1' rc-code='0' op-status='0' interval='0' transition-key='%s' transition-magic='0:0;%[4]s' "+
						"op-digest='f2317cad3d54cec5d7d7aa7d0bf35cf8'/></lrm_resource>", id, agent, action, key)
				}
			}
		}
		fmt.Fprintf(&text, "<node_state id='%d' uname='%s' in_ccm='true' crmd='online' join='member' expected='member'>"+
			"<transient_attributes id='%[1]d'>%[3]s</transient_attributes><lrm id='%[1]d'><lrm_resources>%[4]s</lrm_resources></lrm></node_state>",
			i+1, node, nvpairs("instance_attributes", "status-"+node, scores...), history)
	}
	return text.String()
}

func (c comparison) underPacemaker(whole bool, online []string, now whereabouts) whereabouts {
	dir := c.t.TempDir()
	path := filepath.Join(dir, "cib.xml")
	require.NoError(c.t, os.WriteFile(path, []byte(c.cib(whole, c.status(online, now))), 0o600))
	command := exec.CommandContext(c.t.Context(), "crm_simulate", "--xml-file", path, "--simulate", "--output-as", "xml")
	command.Env = append(os.Environ(), "TMPDIR="+dir, "CIB_shadow_dir="+dir)
	// Its exit status also tells of orders that it could not satisfy, which leave resources where they were.
	output, err := command.Output()
	_, revised, found := bytes.Cut(output, []byte("<revised_cluster_status>"))
	require.True(c.t, found, "%v: %s", err, output)
	after := whereabouts{}
	for decoder := xml.NewDecoder(bytes.NewReader(revised)); ; {
		token, err := decoder.Token()
		if err != nil {
			break
		}
		if start, is := token.(xml.StartElement); is && start.Name.Local == "resource" {
			var resource struct {
				ID   string `xml:"id,attr"`
				Role string `xml:"role,attr"`
				Node struct {
					Name string `xml:"name,attr"`
				} `xml:"node"`
			}
			require.NoError(c.t, decoder.DecodeElement(&resource, &start))
			after[resource.ID] = slices.Sorted(slices.Values(append(after[resource.ID], strings.Fields(resource.Node.Name)...)))
			if resource.Role == "Promoted" || resource.Role == "Master" {
				after[resource.ID+promotedSuffix] = []string{resource.Node.Name}
			}
		}
	}
	return after
}

// isPermitted reports whether Pacemaker would run a resource on each of our nodes, if that were the last.
func (c comparison) isPermitted(id string, ours, theirs []string) bool {
	for _, node := range ours {
		if slices.Contains(theirs, node) {
			continue
		}
		if c.permitted[node] == nil {
			// What is placed with a promoted instance starts only in a later transition.
			alone := []string{node}
			c.permitted[node] = c.underPacemaker(false, alone, c.underPacemaker(false, alone, nil))
		}
		if c.permitted[node][id] == nil {
			return false
		}
	}
	return true
}

// isExcused looks for a note that foretells the difference, on any service that constraints connect with the resource.
func (c comparison) isExcused(of *generatedTop, ours, theirs []string) bool {
	excuses := []string{"becomes soft_", "not stopped to make room", "keeps apart what other constraints keep together",
		"now confines a member"}
	if len(theirs) < len(ours) {
		excuses = append(excuses, "is not stopped when", "is not stopped if")
	}
	for _, node := range theirs {
		if !slices.Contains(ours, node) {
			excuses = append(excuses, "no longer (fails over to|has a replica on) [n0-9, ]*"+node)
		}
	}
	pattern := regexp.MustCompile(strings.Join(excuses, "|"))
	return slices.ContainsFunc(c.tops, func(top *generatedTop) bool {
		service, _, _ := c.serviceOf(top.primitives[0])
		return top.kin == of.kin && (service.Disabled || slices.ContainsFunc(c.result.Notes, func(note importer.Note) bool {
			return note.Service == service.Name && pattern.MatchString(note.Message)
		}))
	})
}

func TestTheShellsTextGivesTheSameFilesAsTheCIB(t *testing.T) {
	sandbox.NeedProgram(t, "crm")
	sandbox.NeedRoot(t, "crm, which writes to its log in /var/log")
	withoutComments := func(text string) (files map[string]string) {
		result, err := translate("pacemaker", unchecked, input(text))
		require.NoError(t, err, text)
		files = map[string]string{}
		for _, file := range configuration(result.Files) {
			files[file.Path] = regexp.MustCompile(`(?m)^#.*\n`).ReplaceAllString(file.Text(), "")
		}
		return files
	}
	const seedsPerRun = 6 // the shell is slow to start
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed += seedsPerRun {
		dir := t.TempDir()
		path, document := filepath.Join(dir, "cib.xml"), generate(seed).cib(true, "")
		require.NoError(t, os.WriteFile(path, []byte(document), 0o600))
		command := exec.CommandContext(t.Context(), "crm", "configure", "show")
		command.Env = append(os.Environ(), "CIB_file="+path, "HOME="+dir, "TMPDIR="+dir)
		var complaint strings.Builder
		command.Stderr = &complaint
		text, err := command.Output()
		require.NoError(t, err, complaint.String())
		assert.Equal(t, withoutComments(document), withoutComments(string(text)), "-seed %d:\n%s", seed, text)
	}
}
