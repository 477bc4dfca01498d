package spec

import "slices"

// MaxPromotable bounds a service's promotable resources, as each puts its driver's facts in a node's report.
const MaxPromotable = 8

// Promotable reports whether the resource runs as a replica on each node, and as the primary on the owner.
func (r *Resource) Promotable() bool { return r.Replication != "" }

// IsReplica is true of the part of a promotable resource that runs on each node, after [Instance.WithRoles].
func (r *Resource) IsReplica() bool { return r.Promotable() && r.Standby }

// Key tells apart the two parts of a promotable resource, which share its id.
func (r *Resource) Key() string {
	if r.Primary {
		return r.ID + " primary"
	}
	return r.ID
}

// WithRoles splits each promotable resource in two: a standby resource, and its primary role, which starts
// right after that and needs the slot. To start the role is to promote, and to stop it is to demote.
func (in *Instance) WithRoles() *Instance {
	if !slices.ContainsFunc(in.Resources, func(r Resource) bool { return r.Promotable() && !r.Standby && !r.Primary }) {
		return in
	}
	split := *in
	split.Resources = nil
	for _, r := range in.Resources {
		r.Step *= 2
		if r.Promotable() {
			role := r
			role.Primary, role.Step = true, r.Step+1
			role.Hooks, role.Provision, role.Unprovision, role.DataDir, role.DataPaths = nil, false, false, "", nil
			r.Standby, r.Claims, r.Cuts, r.Devices = true, nil, nil, nil
			split.Resources = append(split.Resources, role)
		}
		split.Resources = append(split.Resources, r)
	}
	slices.SortStableFunc(split.Resources, func(a, b Resource) int { return a.Step - b.Step })
	return &split
}
