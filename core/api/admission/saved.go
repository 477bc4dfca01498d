package admission

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// savedInput is the placement input, with what it takes to check further files against it.
type savedInput struct {
	placement.Input
	SavedOn     string                       `json:"saved_on"`
	ClusterName string                       `json:"cluster_name"`
	StateDir    string                       `json:"state_dir"`
	Pair        bool                         `json:"pair,omitempty"`
	ClusterConf cluster.Text                 `json:"cluster_conf,omitempty"`
	Labels      map[string]map[string]string `json:"labels,omitempty"`
	Files       map[spec.Path]cluster.Text   `json:"files,omitempty"`
}

func (s Stored) save(input *placement.Input) ([]byte, error) {
	saved := savedInput{
		Input: *input, SavedOn: s.node, ClusterName: s.facts.ClusterName, StateDir: s.facts.StateDir, Pair: s.facts.Pair,
		ClusterConf: s.settingsText, Labels: map[string]map[string]string{}, Files: map[spec.Path]cluster.Text{},
	}
	for _, node := range s.facts.Nodes {
		if len(node.Labels) > 0 {
			saved.Labels[node.Name] = node.Labels
		}
	}
	for service := range s.Services {
		saved.Files[service.Path] = service.Text
	}
	return json.MarshalIndent(saved, "", "  ")
}

func load(text []byte) (Stored, *placement.Input, error) {
	var saved savedInput
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &saved)
	if err == nil {
		err = saved.tidy()
	}
	if err != nil {
		return Stored{}, nil, fmt.Errorf("the snapshot is not as `holdfast simulate --save` writes it: %w", err)
	}
	s := Stored{node: cmp.Or(saved.SavedOn, saved.Nodes[0].Name), settingsText: saved.ClusterConf}
	s.facts = config.Facts{ClusterName: saved.ClusterName, ClusterID: saved.Cluster, StateDir: saved.StateDir, Pair: saved.Pair}
	if saved.ClusterConf != "" {
		s.facts.Cluster, _ = config.ParseCluster(spec.ClusterFileName, string(saved.ClusterConf))
	}
	for _, node := range saved.Nodes {
		if !node.Witness {
			s.facts.Nodes = append(s.facts.Nodes, config.NodeFacts{
				Name: node.Name, Labels: saved.Labels[node.Name], Watchdog: node.Watchdog > 0,
			})
		}
	}
	var list serviceList
	for _, placed := range saved.Services {
		service := &view.Service{Service: *placed, Text: saved.Files[placed.Path]}
		if file, problems := config.Parse(service.Source(service.Text)); service.Text != "" && !problems.Failed() {
			service.File = file
		}
		list = append(list, service)
	}
	s.services = list
	return s, &saved.Input, nil
}

// tidy makes of a file that may have been edited by hand what placement relies on.
func (s *savedInput) tidy() error {
	if len(s.Nodes) == 0 {
		return errors.New("it has no nodes")
	}
	if slices.Contains(s.Services, nil) || slices.Contains(s.Evictions, nil) {
		return errors.New("a service or an eviction record is null")
	}
	slices.SortFunc(s.Services, func(a, b *placement.Service) int { return cmp.Compare(a.Path, b.Path) })
	for i, service := range s.Services {
		switch {
		case i > 0 && s.Services[i-1].Path == service.Path:
			return fmt.Errorf("it has the service %q twice", service.Path)
		case slices.Contains(service.Slots, nil) || slices.Contains(slices.Collect(maps.Values(service.Instances)), nil):
			return fmt.Errorf("a slot or an instance of %q is null", service.Path)
		}
		slices.SortFunc(service.Slots, func(a, b *cluster.Slot) int { return cmp.Compare(a.Number, b.Number) })
	}
	return nil
}
