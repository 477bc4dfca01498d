package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) GetHistory(ctx context.Context, request *agentv1.GetHistoryRequest) (*agentv1.GetHistoryResponse, error) {
	path, err := admission.PathOf(&agentv1.File{Service: request.GetService()})
	if err != nil {
		return nil, err
	}
	type version struct {
		cluster.Revision
		text cluster.Text
	}
	present, err := read(ctx, a, func(state State) (present version, err error) {
		if path != "" {
			_, err = command.Find(state.View, path)
		}
		present.Revision, present.text = command.Present(state.View, path)
		return present, err
	})
	if err != nil {
		return nil, err
	}
	entries, err := a.Consul.Read(ctx, []kv.Key{kv.HistoryOf(path)}, kv.Consistent)
	if err != nil {
		return nil, fmt.Errorf("the history is in Consul, which does not answer: %w", err)
	}
	history := report.Revisions{Name: cmp.Or(string(path), admission.ClusterName), Revisions: []report.Revision{}}
	texts := map[uint64]cluster.Text{}
	if present.Number != 0 {
		history.Revisions, texts[present.Number] = append(history.Revisions, report.Revision(present.Revision)), present.text
	}
	for _, entry := range entries {
		if revision, ok := entry.Record.(*cluster.Revision); ok && revision.Number < present.Number {
			_, file := kv.RevisionKeys(path, revision.Number)
			if i := slices.IndexFunc(entries, func(e kv.Entry) bool { return e.Key == file }); i >= 0 {
				history.Revisions = append(history.Revisions, report.Revision(*revision))
				texts[revision.Number], _ = entries[i].Record.(cluster.Text)
			}
		}
	}
	slices.SortFunc(history.Revisions, func(a, b report.Revision) int { return cmp.Compare(a.Number, b.Number) })
	text, kept := texts[request.GetRevision()]
	if request.GetRevision() != 0 && !kept {
		return nil, fmt.Errorf("%s has no revision %d; `holdfast config history %[1]s` lists those that are kept", history.Name,
			request.GetRevision())
	}
	document, err := json.Marshal(history)
	return &agentv1.GetHistoryResponse{Document: document, Text: []byte(text)}, err
}
