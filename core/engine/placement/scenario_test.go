package placement

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

var rewrite = flag.Bool("rewrite", false, "rewrite the expected output of the scenarios")

const (
	scriptHeader = "-- script --"
	outputPrefix = "  | "
)

// scenario runs one file of testdata. Its README describes the commands.
type scenario struct {
	*simulation
	t *testing.T
	// files are by section name. Those that end in .conf are applied at the start.
	files   map[string]string
	applied map[spec.Path]string
	labels  map[string]map[string]string
	output  []string
	expects int
	placer  follower
}

func TestScenarios(t *testing.T) {
	names, err := filepath.Glob("testdata/*/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		t.Run(strings.TrimSuffix(strings.TrimPrefix(name, "testdata/"), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			got := runScenario(t, string(text))
			if *rewrite {
				require.NoError(t, os.WriteFile(name, []byte(got), 0o644))
				return
			}
			require.Equal(t, string(text), got, "if the change is right, run `go test ./core/engine/placement -rewrite`")
		})
	}
}

// runScenario returns the file with the output that its commands give now.
func runScenario(t *testing.T, text string) string {
	head, script, found := strings.Cut(text, scriptHeader+"\n")
	require.True(t, found && strings.HasPrefix(head, "# "), "a scenario has a purpose and a script")
	s := &scenario{t: t, files: map[string]string{}, applied: map[spec.Path]string{}, labels: map[string]map[string]string{}}
	s.setUp(head)
	result := head + scriptHeader + "\n"
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, outputPrefix) {
			continue
		}
		result += line
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			s.output = nil
			s.run(words[0], words[1:])
			for _, output := range s.output {
				result += outputPrefix + output + "\n"
			}
		}
	}
	require.Positive(t, s.expects, "a scenario expects something that -rewrite cannot change")
	return result
}

func (s *scenario) setUp(head string) {
	section, nodes := "", []string{"n1", "n2", "n3"}
	for line := range strings.Lines(head) {
		switch {
		case strings.HasPrefix(line, "-- "):
			section = strings.Trim(line, "- \n")
			s.files[section] = ""
		case section != "":
			s.files[section] += line
		case strings.HasPrefix(line, "cluster "):
			nodes = strings.Fields(line)[1:]
		}
	}
	s.simulation = &simulation{world: clusterOf(nodes...), reasons: map[cluster.Token]string{}}
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		if path, found := strings.CutSuffix(name, ".conf"); found {
			s.applied[spec.Path(path)] = name
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.applied)) {
		s.add(path, s.policy(path, s.applied[path]))
	}
}

func (s *scenario) policy(path spec.Path, section string) *spec.Policy {
	require.Contains(s.t, s.files, section)
	var facts config.Facts
	for _, node := range s.Nodes {
		facts.Nodes = append(facts.Nodes, config.NodeFacts{Name: node.Name, Labels: s.labels[node.Name]})
	}
	clusterFile, problems := config.ParseCluster(spec.ClusterFileName, s.files["cluster"])
	require.NoError(s.t, problems.Err())
	facts.Cluster = clusterFile
	settings, problems := clusterFile.Settings(facts)
	require.NoError(s.t, problems.Err())
	s.Domains = settings.Domains
	for i := range s.Nodes {
		for _, probe := range settings.Nodes[s.Nodes[i].Name].Probes {
			if node := &s.Nodes[i]; node.Probe(probe.Name) == nil {
				node.Probes = append(node.Probes, Probe{Name: probe.Name, State: cluster.ProbePassing})
			}
		}
	}
	file, problems := config.Parse(config.Source{Path: path, FileName: section, Text: s.files[section], Home: s.Nodes[0].Name})
	require.NoError(s.t, problems.Err())
	policy, problems := file.Policy(facts)
	require.NoError(s.t, problems.Err())
	return policy
}

func (s *scenario) say(format string, args ...any) {
	s.output = append(s.output, fmt.Sprintf(format, args...))
}

func (s *scenario) run(command string, args []string) {
	switch command {
	case "place":
		s.output = render(s.checkedPlan())
		if len(s.output) == 0 {
			s.say("nothing to do")
		}
	case "round":
		s.output = render(s.checkedPlan())
		s.play()
	case "settle":
		s.playOut()
	case "explain":
		s.explain(spec.Path(args[0]))
	case "status":
		s.status()
	case "simulate":
		s.simulate(options(args))
	case "expect":
		s.expect(s.named(args[0]), args[1], args[2:])
	default:
		s.arrange(command, args)
	}
}

func (s *scenario) checkedPlan() Plan {
	s.last = Place(s.Input)
	requireSafe(s.t, s.Input, s.last)
	requireShortcutSound(s.t, s.Input, s.last)
	s.placer.requireSame(s.t, s.Input, s.last)
	return s.last
}

// playOut shows each round, leaving out what the round before has said.
func (s *scenario) playOut() {
	var previous []string
	for round := 1; ; round++ {
		require.Less(s.t, round, 50, "it never settles")
		lines := render(s.checkedPlan())
		for _, line := range lines {
			if !slices.Contains(previous, line) {
				s.say("%d. %s", round, line)
			}
		}
		previous = lines
		if !s.play() {
			break
		}
	}
	if len(s.output) == 0 {
		s.say("nothing to do")
	}
}

func (s *scenario) expect(svc *Service, what string, args []string) {
	s.expects++
	e := Explain(s.Input, svc.Path)
	about := fmt.Sprint("expect ", svc.Path, " ", what, " ", args, ": ", e.Why)
	outcome := svc.Intent.Outcome
	switch what {
	case "on":
		require.Equal(s.t, args, e.RunningOn, about)
	case "nowhere":
		require.Empty(s.t, e.RunningOn, about)
	case "ranks":
		ranked := []string{}
		for _, verdict := range e.Nodes {
			if verdict.Rank > 0 {
				ranked = append(ranked, verdict.Node)
			}
		}
		require.Equal(s.t, args, ranked, about)
	case "status":
		require.EqualValues(s.t, args[0], e.Status, about)
	case "done", "refused":
		require.True(s.t, svc.Intent.Request == nil && outcome.Request > 0, about)
		require.Equal(s.t, what == "refused", outcome.Error != "", about)
	case "pending":
		require.NotNil(s.t, svc.Intent.Request, about)
	case "failed":
		require.NotEmpty(s.t, svc.Intent.Failed, about)
	case "held":
		require.True(s.t, e.Decision.Hold, about)
	case "removed":
		require.False(s.t, e.Found, about)
	default:
		s.t.Fatal(about)
	}
}

func (s *scenario) explain(path spec.Path) {
	e := Explain(s.Input, path)
	s.say("%s", e.Why)
	for _, verdict := range e.Nodes {
		rank, rule := "out", ""
		if verdict.Rank > 0 {
			rank = fmt.Sprintf("#%d", verdict.Rank)
		}
		if verdict.Rule != "" {
			rule = " (" + string(verdict.Rule) + ")"
		}
		s.say("%s%s: %s%s", rank, rule, verdict.Reason, bracket(verdict.Remedy))
	}
}

func (s *scenario) status() {
	for _, summary := range Summarize(s.Input) {
		s.say("%s: %s %v", summary.Path, summary.Status, summary.RunningOn)
		for _, f := range summary.Failures {
			s.say("  %s: %s until %s, ruled out: %t", f.Node, count(f.Count, "failure"), f.Expires.Format(time.DateTime), f.RuledOut)
		}
	}
}

func (s *scenario) simulate(given map[string]string) {
	change := Change{Fail: list(given["fail"]), Drain: list(given["drain"]), Apply: map[spec.Path]*spec.Policy{}}
	for _, failure := range list(given["fail-probe"]) {
		change.FailProbes = append(change.FailProbes, ParseProbeFailure(failure))
	}
	for _, section := range list(given["apply"]) {
		change.Apply[pathOf(section)] = s.policy(pathOf(section), section)
		if proof := given["proof"]; proof != "" {
			change.Needs = map[spec.Path]Needs{pathOf(section): {Proof: spec.Proof(proof)}}
		}
	}
	for _, path := range list(given["delete"]) {
		change.Apply[spec.Path(path)] = nil
	}
	forecast := Simulate(s.Input, change)
	for _, step := range forecast.Steps {
		s.say("%d. %s: %s", step.Round, strings.Join(strings.Fields(fmt.Sprint(step.Kind, " ", step.Service, " ", step.Node)), " "), step.Reason)
	}
	for _, unmet := range forecast.Unmet {
		s.say("%s %s: %s%s", unmet.Service, map[bool]string{true: "stays down", false: "waits"}[unmet.Down], unmet.Reason, bracket(unmet.Remedy))
	}
	for _, note := range forecast.Notes {
		s.say("note: %s", note)
	}
	for _, summary := range forecast.Services {
		if nodes, expected := given["expect:"+string(summary.Path)]; expected {
			s.expects++
			require.ElementsMatch(s.t, list(nodes), summary.RunningOn, summary.Path)
		}
	}
}

func pathOf(section string) spec.Path {
	return spec.Path(strings.TrimSuffix(section, filepath.Ext(section)))
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

// options reads KEY and KEY=VALUE words. An underscore in a value is a space.
func options(words []string) map[string]string {
	given := map[string]string{}
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		given[key] = strings.ReplaceAll(value, "_", " ")
	}
	return given
}
