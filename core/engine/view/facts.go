package view

import (
	"reflect"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// defaultName is the cluster's until cluster.conf gives one.
const defaultName = "holdfast"

// Facts are what service files can see of the cluster.
func (v *View) Facts() config.Facts { return v.facts }

// FactsVersion rises whenever the facts change.
func (v *View) FactsVersion() uint64 { return v.factsVersion }

// Settings is cluster.conf, evaluated for every node but the witnesses.
func (v *View) Settings() *spec.Settings { return v.settings }

// SettingsText is cluster.conf as it was applied.
func (v *View) SettingsText() cluster.Text {
	text, _ := v.Entry(kv.SettingsKey).Record.(cluster.Text)
	return text
}

// deriveFacts evaluates the files again if what they can see has changed.
func (v *View) deriveFacts() {
	facts := config.Facts{ClusterName: defaultName, StateDir: v.stateDir, Cluster: v.facts.Cluster}
	if v.Live.Identity != nil {
		facts.ClusterID, facts.HasOldMembers = v.Live.Identity.ID, v.Level() < spec.Level2
	}
	for _, allowed := range v.allowed {
		member, joined := v.Live.Member(allowed.Node)
		if joined && member.Witness {
			continue
		}
		facts.Nodes = append(facts.Nodes, config.NodeFacts{
			Name: allowed.Node, Labels: v.NodeIntent(allowed.Node).Labels, Watchdog: joined && member.Terms.Watchdog > 0,
		})
	}
	text := v.SettingsText()
	if v.settings != nil && text == v.settingsText && facts.ClusterID == v.facts.ClusterID && facts.HasOldMembers == v.facts.HasOldMembers &&
		reflect.DeepEqual(facts.Nodes, v.facts.Nodes) {
		return
	}
	if text != v.settingsText {
		v.settingsText, facts.Cluster = text, nil
		if text != "" {
			facts.Cluster, _ = config.ParseCluster(spec.ClusterFileName, string(text)) // apply has shown its problems
		}
	}
	v.facts = facts
	v.factsVersion++
	v.settings, _ = facts.Cluster.Settings(facts)
	for _, service := range v.services.Values() {
		draft := *service
		draft.evaluate(facts)
		v.store(&draft)
	}
}
