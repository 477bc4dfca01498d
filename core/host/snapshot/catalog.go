package snapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// A snapshot is several of restic's, which share the tags id and service: one with
// the tag resource for each directory that is not empty, then one of the service's
// file, with a tag holds for each resource. Without that last one, it does not count.
// A directory may have been saved several times; a tag part says which of them counts.
const (
	ownTag      = "holdfast"
	idTag       = "id="
	serviceTag  = "service="
	nodeTag     = "node="
	resourceTag = "resource="
	holdsTag    = "holds="
	partTag     = "part="
	fileTag     = "service-file"

	fileName = "service.conf"
)

// Snapshot is a service's data and file at one time.
type Snapshot struct {
	ID        string
	Service   spec.Path
	Time      time.Time
	Node      string
	Resources []string

	// file and the members' data are restic's ids.
	file    string
	members map[string]member
	// exact is set if it was seen to be of one instant, so that the next may rest on it.
	exact bool
}

// member is one resource's directory. Of that itself, restic keeps nothing.
type member struct {
	uid, gid, mode uint32
	empty          bool
	data           string
}

func (m member) tag(resource string) string {
	return fmt.Sprintf("%s%s:%d:%d:%o:%s", holdsTag, resource, m.uid, m.gid, m.mode, map[bool]string{true: "empty", false: "data"}[m.empty])
}

var holdsForm = lazyregexp.New(`^` + holdsTag + `([^:]+):(\d{1,10}):(\d{1,10}):([0-7]{1,4}):(empty|data)$`)

// entry is one of restic's snapshots.
type entry struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	Tags []string  `json:"tags"`
}

func (e entry) tag(prefix string) string {
	for _, tag := range e.Tags {
		if value, found := strings.CutPrefix(tag, prefix); found {
			return value
		}
	}
	return ""
}

var (
	resticID       = lazyregexp.New(`^[0-9a-f]{64}$`)
	resticIDPrefix = lazyregexp.New(`^[0-9a-f]{8,64}$`)
)

// readCatalog reads what `restic snapshots --json` prints. Of a snapshot that was
// begun twice, it takes the later parts.
func readCatalog(listing []byte) ([]Snapshot, error) {
	var entries []entry
	if err := json.Unmarshal(listing, &entries); err != nil {
		return nil, fmt.Errorf("reading restic's list of snapshots: %w", err)
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.Time.Compare(b.Time) })
	type subject struct{ snapshot, resource string }
	latest, all := map[subject]entry{}, map[subject][]string{}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return !resticID.MatchString(e.ID) })
	for _, e := range entries {
		of := subject{e.tag(idTag), e.tag(resourceTag)}
		latest[of], all[of] = e, append(all[of], e.ID)
	}
	snapshots := []Snapshot{}
	for _, e := range entries {
		id, idErr := spec.ParseSnapshotID(e.tag(idTag))
		service, pathErr := spec.ParsePath(e.tag(serviceTag))
		if idErr != nil || pathErr != nil || !slices.Contains(e.Tags, fileTag) || latest[subject{id, ""}].ID != e.ID {
			continue
		}
		s := Snapshot{
			ID: id, Service: service, Time: e.Time, Node: e.tag(nodeTag), Resources: []string{}, file: e.ID, members: map[string]member{},
		}
		for _, tag := range e.Tags {
			if form := holdsForm.FindStringSubmatch(tag); form != nil {
				uid, _ := strconv.ParseUint(form[2], 10, 32)
				gid, _ := strconv.ParseUint(form[3], 10, 32)
				mode, _ := strconv.ParseUint(form[4], 8, 32)
				of := subject{id, form[1]}
				m := member{uint32(uid), uint32(gid), uint32(mode), form[5] == "empty", latest[of].ID}
				if prefix := e.tag(partTag + form[1] + ":"); prefix != "" || m.empty {
					m.data, s.exact = "", s.exact || prefix != ""
					if i := slices.IndexFunc(all[of], func(id string) bool { return prefix != "" && strings.HasPrefix(id, prefix) }); i >= 0 {
						m.data = all[of][i]
					}
				}
				s.members[form[1]] = m
				s.Resources = append(s.Resources, form[1])
			}
		}
		slices.Sort(s.Resources)
		snapshots = append(snapshots, s)
	}
	return snapshots, nil
}

func (r Repository) list(ctx context.Context, tag string) ([]Snapshot, error) {
	listing, err := r.run(ctx, invocation{args: []string{"snapshots", "--json", "--no-lock", "--tag=" + tag}})
	if err != nil {
		return nil, err
	}
	return readCatalog(listing)
}

// List returns a service's snapshots, or for "" all, the oldest first.
func (r Repository) List(ctx context.Context, service spec.Path) ([]Snapshot, error) {
	if service == "" {
		return r.list(ctx, ownTag)
	}
	return r.list(ctx, ownTag+","+serviceTag+string(service))
}

func (r Repository) find(ctx context.Context, id string) (Snapshot, error) {
	found, err := r.list(ctx, ownTag+","+idTag+id)
	if err != nil {
		return Snapshot{}, err
	}
	if len(found) == 0 {
		return Snapshot{}, fmt.Errorf("the store %s has no snapshot %s; `holdfast snapshot list` shows those that it has", r.Name, id)
	}
	return found[0], nil
}

// File returns the service's file as it was when a snapshot was made.
func (r Repository) File(ctx context.Context, id string) (spec.Path, string, error) {
	s, err := r.find(ctx, id)
	if err != nil {
		return "", "", err
	}
	text, err := r.run(ctx, invocation{args: []string{"dump", "--no-lock", "--quiet", s.file, "/" + fileName}})
	return s.Service, string(text), err
}
