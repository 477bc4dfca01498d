package view

import (
	"fmt"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Levels are the feature levels of a cluster and of its members. The zero value is for no cluster, and allows everything.
type Levels struct {
	// Cluster only rises, and no build of a lower level joins.
	Cluster spec.Level
	// members are those that run or may come back, sorted by name.
	members []*cluster.Member
}

// Levels returns the feature levels as they are now.
func (v *View) Levels() Levels {
	levels := Levels{Cluster: v.Level()}
	for _, member := range v.Live.Members {
		if allowed, listed := v.Entry(kv.AllowedKey(member.Node)).Record.(*cluster.Allowed); member.Live() || listed && allowed.Key != "" {
			levels.members = append(levels.members, member.Member)
		}
	}
	return levels
}

// Level is the cluster's feature level.
func (v *View) Level() spec.Level {
	if v.Live.Identity == nil {
		return spec.Level1
	}
	return max(spec.Level1, v.Live.Identity.Format)
}

// Require is short for [Levels.Require].
func (v *View) Require(level spec.Level, feature string) error {
	return v.Levels().Require(level, feature)
}

// Below names the members that keep the cluster from a level.
func (l Levels) Below(level spec.Level) (names []string) {
	for _, member := range l.members {
		if member.FeatureLevel() < level {
			names = append(names, member.Node)
		}
	}
	return names
}

// Require refuses a feature that needs a higher level than the cluster's, and says which nodes to upgrade.
func (l Levels) Require(level spec.Level, feature string) error {
	if l.Cluster == 0 || l.Cluster >= level {
		return nil
	}
	next := "all members have been upgraded, so try again in a moment"
	if len(l.Below(level)) > 0 {
		next = l.Remedy(level)
	}
	return fmt.Errorf("%s needs feature level %d, and the cluster is at %d; %s", feature, level, l.Cluster, next)
}

// Remedy says what brings the cluster to a level that some members are below.
func (l Levels) Remedy(level spec.Level) string {
	remedy := "upgrade holdfast on " + strings.Join(l.Below(level), ", ")
	for _, member := range l.members {
		if member.FeatureLevel() < level && !member.Live() {
			return fmt.Sprintf("%s; %s is down, so start its agent or run `holdfast node remove %[2]s`", remedy, member.Node)
		}
	}
	return remedy
}

// RaiseLevel returns the write that brings the cluster to the level of its oldest member, or nil if it is there.
//
// The write does not check the members. An older agent that starts at the same moment
// finds the new level with its next read, and stops writing as if it had come later.
func (v *View) RaiseLevel() []kv.Op {
	if v.Live.Identity == nil || v.Level() >= spec.BuildLevel {
		return nil
	}
	raised := *v.Live.Identity
	raised.Format = spec.BuildLevel
	for _, member := range v.Levels().members {
		raised.Format = min(raised.Format, member.FeatureLevel())
	}
	if raised.Format <= v.Level() {
		return nil
	}
	return []kv.Op{kv.Entry{Key: kv.IdentityKey, Index: v.Live.identityIndex, Record: v.Live.Identity}.Replace(&raised)}
}
