package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// store is the cluster's records, as this agent has them.
type store struct{ *api }

func (s store) Stored(ctx context.Context) (admission.Stored, error) {
	return read(ctx, s.api, func(state State) (admission.Stored, error) { return s.storedIn(state.View), nil })
}

func (a *api) storedIn(v *view.View) admission.Stored {
	stored := admission.StoredIn(v, a.Node)
	if a.Keeper != nil {
		return stored.WithManagedConsul()
	}
	return stored
}

func (s store) Submit(ctx context.Context, c command.Command) (command.Change, error) {
	return s.submit(ctx, c)
}

// apply stores files for the caller, if its role allows each of them.
func (a *api) apply(ctx context.Context, request *agentv1.ApplyRequest, saved map[spec.Path]cluster.Intent) (*report.Application, error) {
	return a.applier.Apply(ctx, admission.Order{
		Request: request, Saved: saved, By: callerName(ctx),
		Permit: func(s admission.Stored) error { return a.permitFiles(ctx, s, request.GetFiles()) },
	})
}

func (a *api) Apply(ctx context.Context, request *agentv1.ApplyRequest) (*agentv1.ApplyResponse, error) {
	application, err := a.apply(ctx, request, nil)
	if errors.Is(err, command.ErrOutdated) {
		return nil, status.Error(codes.Aborted, err.Error())
	} else if err != nil {
		return nil, err
	}
	document, err := json.Marshal(application)
	return &agentv1.ApplyResponse{Document: document}, err
}

func (a *api) GetConfig(ctx context.Context, request *agentv1.GetConfigRequest) (*agentv1.GetConfigResponse, error) {
	path, err := admission.PathOf(&agentv1.File{Service: request.GetService()})
	if err != nil {
		return nil, err
	}
	return read(ctx, a, func(state State) (*agentv1.GetConfigResponse, error) {
		v := state.View
		response := &agentv1.GetConfigResponse{
			Service: admission.ClusterName, FileName: spec.ClusterFileName, Text: []byte(v.SettingsText()),
		}
		var file keyReader = v.Facts().Cluster
		if path != "" {
			service, err := command.Find(v, path)
			if err != nil {
				return nil, err
			}
			response = &agentv1.GetConfigResponse{Service: string(path), FileName: path.Name() + ".conf", Text: []byte(service.Text)}
			if file = service.File; service.File == nil && request.GetKey() != "" {
				return nil, errors.New(service.Unreadable)
			}
		}
		var err error
		switch key, name := request.GetKey(), a.nodeOrOwn(request.GetNode()); {
		case key == "":
		case request.GetEvaluate():
			if err = command.CheckNode(v, name); err == nil {
				response.Value, err = file.Eval(v.Facts(), name, key)
			}
		default:
			var set bool
			if response.Value, set = file.Get(key); !set {
				err = fmt.Errorf("%s does not set %s; --eval gives its default", response.GetFileName(), key)
			}
		}
		response.Value = strings.ToValidUTF8(response.GetValue(), "\uFFFD")
		return response, err
	})
}

// keyReader is a service file or cluster.conf.
type keyReader interface {
	Get(key string) (string, bool)
	Eval(facts config.Facts, node, key string) (string, error)
}
