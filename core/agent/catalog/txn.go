package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"
)

// op is one operation of a transaction. The client's own types send fields that
// older servers refuse.
type op struct {
	KV      *condition `json:",omitempty"`
	Node    *nodeOp    `json:",omitempty"`
	Service *serviceOp `json:",omitempty"`
	Check   *checkOp   `json:",omitempty"`
}

type condition struct {
	Verb    api.KVOp
	Key     string
	Index   uint64
	Session string
}

type nodeOp struct {
	Verb api.NodeOp
	Node node
}

type node struct {
	Node, Address string
	Meta          map[string]string
}

type serviceOp struct {
	Verb    api.ServiceOp
	Node    string
	Service service
}

type service struct {
	ID, Service, Address string
	Tags                 []string
	Meta                 map[string]string
	Weights              api.AgentWeights
}

type checkOp struct {
	Verb  api.CheckOp
	Check check
}

type check struct{ Node, CheckID, Name, ServiceID, ServiceName, Status, Output string }

var errOutdated = errors.New("the membership has changed")

func (p *Publisher) transact(ctx context.Context, guard condition, ops ...op) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := p.Client.Raw().Write("/v1/txn", append([]op{{KV: &guard}}, ops...), nil, new(api.WriteOptions).WithContext(ctx))
	var response api.TxnResponse
	refusal, refused := errors.AsType[api.StatusError](err)
	if !refused || refusal.Code != http.StatusConflict || json.Unmarshal([]byte(refusal.Body), &response) != nil ||
		len(response.Errors) == 0 {
		return err
	}
	if failure := response.Errors[0]; failure.OpIndex > 0 || strings.Contains(failure.What, "Permission denied") {
		return errors.New(failure.What)
	}
	return errOutdated
}
