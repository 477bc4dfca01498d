package server

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/backup"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

// Backup works without Consul too, since that is when one is wanted most.
func (m membershipAPI) Backup(ctx context.Context, request *membershipv1.BackupRequest) (*membershipv1.BackupResponse, error) {
	trouble := ""
	b, err := read(ctx, m.agent, func(state State) (backup.Backup, error) {
		if trouble = state.Condition.Trouble; len(state.View.Allowed()) == 0 {
			return backup.Backup{}, fmt.Errorf("this node has no copy of the configuration: %s", trouble)
		}
		return backup.Take(state.View), nil
	})
	if err != nil {
		return nil, err
	}
	summary := fmt.Sprintf("saved %s, the nodes (%d) and the services (%d)", spec.ClusterFileName, len(b.Allowed), len(b.Files))
	if trouble != "" {
		summary += "; they may be out of date, as " + trouble
	}
	notes, err := m.encryptFor(b, request.GetRecipients())
	if err != nil {
		return nil, err
	}
	archive, err := b.Pack(time.Now())
	return &membershipv1.BackupResponse{Archive: archive, Summary: summary, Notes: notes}, err
}

// Restore takes the nodes first, since the files are checked against them.
func (m membershipAPI) Restore(ctx context.Context, request *membershipv1.RestoreRequest) (*membershipv1.RestoreResponse, error) {
	b, err := backup.Unpack(request.GetArchive())
	if err != nil {
		return nil, fmt.Errorf("the backup cannot be used: %w", err)
	}
	keys, err := m.keysFor(request)
	if err != nil {
		return nil, err
	}
	notes, err := m.restoreNodes(ctx, b)
	if err != nil {
		return nil, err
	}
	more, unopened, err := m.restoreValues(ctx, b, keys)
	if err != nil {
		return nil, err
	}
	for _, saved := range b.Tokens {
		change, err := m.agent.submit(ctx, command.RestoreToken(*saved, callerName(ctx)))
		if err != nil {
			return nil, fmt.Errorf("restoring the token %s: %w", saved.Name, err)
		}
		if len(change.Ops) > 0 && saved.Valid(time.Now()) {
			notes = append(notes, fmt.Sprintf("The token %s is valid again, with the %s role.", saved.Name, saved.Role))
		}
	}
	application, err := m.restoreFiles(ctx, b, request)
	if err != nil {
		return nil, err
	}
	if notes = append(notes, more...); len(unopened) > 0 && application.Error == "" {
		application.Error = "all else is restored, but no key at hand opens these secrets: " + strings.Join(unopened, ", ") +
			"; restore again with --identity and the backup's key or a former node's node.key, or set them anew"
	}
	if !request.GetThaw() && slices.ContainsFunc(application.Changes, func(c report.FileChange) bool {
		return c.Stored && c.Kind == report.Create && c.Name != admission.ClusterName
	}) {
		notes = append(notes, "The new services are frozen. "+
			"Make sure that no machine outside this cluster runs them, and then `holdfast thaw` them.")
	}
	document, err := json.Marshal(application)
	return &membershipv1.RestoreResponse{Document: document, Notes: notes}, err
}

func (m membershipAPI) restoreNodes(ctx context.Context, b backup.Backup) (notes []string, err error) {
	for _, saved := range b.Allowed {
		change, err := m.agent.submit(ctx, command.RestoreNode(*saved, b.Nodes[saved.Node], callerName(ctx)))
		if err != nil {
			return nil, err
		}
		present, err := fromCurrent(ctx, m.agent, func(v *view.View) cluster.Record { return v.Entry(kv.AllowedKey(saved.Node)).Record })
		switch allowed, listed := present.(*cluster.Allowed); {
		case err != nil:
			return nil, err
		case !listed:
			notes = append(notes, saved.Node+" has been removed from this cluster, and stays out.")
		case allowed.Key == "":
			notes = append(notes, saved.Node+" stays revoked.")
		case allowed.Key != saved.Key:
			notes = append(notes, saved.Node+" keeps its present key.")
		case len(change.Ops) > 0:
			notes = append(notes, saved.Node+" is allowed, and has its labels as saved, and any freeze or drain.")
		}
	}
	return notes, nil
}

func (m membershipAPI) restoreFiles(
	ctx context.Context, b backup.Backup, request *membershipv1.RestoreRequest,
) (*report.Application, error) {
	var files []*agentv1.File
	if b.Settings != "" {
		files = append(files, &agentv1.File{Name: spec.ClusterFileName, Text: []byte(b.Settings)})
	}
	for _, path := range slices.Sorted(maps.Keys(b.Files)) {
		files = append(files, &agentv1.File{Name: backup.FileName(path), Service: string(path), Text: []byte(b.Files[path])})
		intent := b.Intents[path]
		intent.Frozen = intent.Frozen || !request.GetThaw()
		b.Intents[path] = intent
	}
	return m.agent.apply(ctx, &agentv1.ApplyRequest{Files: files, Restart: request.GetRestart()}, b.Intents)
}
