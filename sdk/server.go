package sdk

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// server offers a Driver over gRPC.
type server struct {
	driverv1.UnimplementedDriverServiceServer
	driver Driver
	log    hclog.Logger
	turns  turns
	// receives take turns apart from the other calls.
	receives turns
}

var errUnsupported = status.Error(codes.Unimplemented, ErrUnsupported.Error())

func (s *server) open(ctx context.Context, message *driverv1.Resource) (context.Context, Resource) {
	r := resourceFromProto(message)
	return hclog.WithContext(ctx, s.log, "service", r.Service, "resource", r.ID), r
}

// granted makes a call in the resource's turn, unless its grant has lapsed by then.
func (s *server) granted(
	ctx context.Context, r Resource, message *driverv1.Grant, call func(context.Context, Resource, Grant) error,
) error {
	return s.turns.take(ctx, r, func() error {
		grant := grantFromProto(message)
		if boottime.Now() >= grant.LeaseDeadline {
			return status.Error(codes.FailedPrecondition, ErrLeaseEnded.Error())
		}
		return call(ctx, r, grant)
	})
}

func (s *server) Describe(context.Context, *driverv1.DescribeRequest) (*driverv1.DescribeResponse, error) {
	response := descriptionToProto(s.driver.Describe())
	response.Protocol, response.ReadsPackedKeywords = Protocol, true
	offer := func(call Call, offered bool) {
		if offered {
			response.OptionalCalls = append(response.OptionalCalls, string(call))
		}
	}
	offer(CallWatch, implements[Watcher](s.driver))
	offer(CallReload, implements[Reloader](s.driver))
	offer(CallProvision, implements[Provisioner](s.driver))
	offer(CallRun, implements[Runner](s.driver))
	offer(CallInfo, implements[Informer](s.driver))
	offer(CallReceive, implements[Receiver](s.driver))
	offer(CallCopies, implements[Replicator](s.driver))
	offer(CallReread, implements[Rereader](s.driver))
	offer(CallAdopt, implements[Adopter](s.driver))
	offer(CallReplicas, implements[Promoter](s.driver))
	return response, nil
}

func implements[Optional any](driver Driver) bool {
	_, ok := driver.(Optional)
	return ok
}

func (s *server) Validate(ctx context.Context, request *driverv1.ValidateRequest) (*driverv1.ValidateResponse, error) {
	ctx, r := s.open(ctx, request.GetResource())
	return validationToProto(s.driver.Validate(ctx, r, request.GetOnNode())), nil
}

func (s *server) Start(ctx context.Context, request *driverv1.StartRequest) (*driverv1.StartResponse, error) {
	ctx, r := s.open(ctx, request.GetResource())
	return &driverv1.StartResponse{}, wireCondition(s.granted(ctx, r, request.GetGrant(), s.driver.Start))
}

// wireCondition gives a condition a code that gRPC itself never uses.
func wireCondition(err error) error {
	if IsCondition(err) {
		return status.Error(codes.Aborted, err.Error())
	}
	return err
}

func (s *server) Stop(ctx context.Context, request *driverv1.StopRequest) (*driverv1.StopResponse, error) {
	ctx, r := s.open(ctx, request.GetResource())
	ctx, killed := WithStop(ctx, request.GetUrgent())
	stop := s.driver.Stop
	if request.GetDemote() {
		promoter, ok := s.driver.(Promoter)
		if !ok {
			return nil, errUnsupported
		}
		stop = promoter.Demote
	}
	err := s.turns.take(ctx, r, func() error { return stop(ctx, r) })
	response := &driverv1.StopResponse{Kills: killed()}
	if err == nil || len(response.GetKills()) == 0 {
		return response, err
	}
	// A call that fails has no response, so that goes with the error.
	failure, known := status.FromError(err)
	if !known {
		failure = status.FromContextError(err)
	}
	if detailed, unfit := failure.WithDetails(response); unfit == nil {
		return nil, detailed.Err()
	}
	return nil, err
}

func (s *server) Status(ctx context.Context, request *driverv1.StatusRequest) (*driverv1.StatusResponse, error) {
	found, err := s.driver.Status(s.open(ctx, request.GetResource()))
	return &driverv1.StatusResponse{
		State: string(found.State), Detail: wireText(found.Detail), Foreign: found.Foreign, Note: wireText(found.Note),
		Condition: wireText(found.Condition), Doubtful: found.Doubtful, Reservation: string(found.Reservation), Primary: found.Primary,
	}, wireCondition(err)
}

func (s *server) Watch(request *driverv1.WatchRequest, stream grpc.ServerStreamingServer[driverv1.WatchResponse]) error {
	if request.GetReplica() {
		return s.watchReplica(request, stream)
	}
	watcher, ok := s.driver.(Watcher)
	if !ok {
		return errUnsupported
	}
	ctx, r := s.open(stream.Context(), request.GetResource())
	return relayChanges(stream, func(changed func()) error { return watcher.Watch(ctx, r, changed) })
}

// relayChanges is a stream's one sender, as a driver may report from several goroutines.
func relayChanges(stream grpc.ServerStreamingServer[driverv1.WatchResponse], watch func(changed func()) error) error {
	changes, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		ended <- watch(func() {
			select {
			case changes <- struct{}{}:
			default:
			}
		})
	}()
	for {
		select {
		case <-changes:
			if err := stream.Send(&driverv1.WatchResponse{}); err != nil {
				return err
			}
		case err := <-ended:
			if len(changes) > 0 && err == nil {
				return stream.Send(&driverv1.WatchResponse{})
			}
			return err
		}
	}
}

func (s *server) Reload(ctx context.Context, request *driverv1.ReloadRequest) (*driverv1.ReloadResponse, error) {
	reloader, ok := s.driver.(Reloader)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	return &driverv1.ReloadResponse{}, s.granted(ctx, r, request.GetGrant(), func(ctx context.Context, r Resource, grant Grant) error {
		return reloader.Reload(ctx, resourceFromProto(request.GetPrevious()), r, grant)
	})
}

func (s *server) Reread(ctx context.Context, request *driverv1.RereadRequest) (*driverv1.RereadResponse, error) {
	rereader, ok := s.driver.(Rereader)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	err := s.granted(ctx, r, request.GetGrant(), rereader.Reread)
	if errors.Is(err, ErrUnsupported) {
		return nil, errUnsupported
	}
	return &driverv1.RereadResponse{}, err
}

func (s *server) Adopt(ctx context.Context, request *driverv1.AdoptRequest) (*driverv1.AdoptResponse, error) {
	adopter, ok := s.driver.(Adopter)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	var adoption Adoption
	err := s.turns.take(ctx, r, func() (err error) {
		adoption, err = adopter.Adopt(ctx, r)
		return err
	})
	return &driverv1.AdoptResponse{Adoption: string(adoption)}, err
}

func (s *server) Provision(ctx context.Context, request *driverv1.ProvisionRequest) (*driverv1.ProvisionResponse, error) {
	provisioner, ok := s.driver.(Provisioner)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	response := &driverv1.ProvisionResponse{}
	return response, s.turns.take(ctx, r, func() (err error) {
		response.Created, err = provisioner.Provision(ctx, r, request.GetLeader())
		return err
	})
}

func (s *server) Unprovision(ctx context.Context, request *driverv1.UnprovisionRequest) (*driverv1.UnprovisionResponse, error) {
	provisioner, ok := s.driver.(Provisioner)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	return &driverv1.UnprovisionResponse{}, s.turns.take(ctx, r, func() error { return provisioner.Unprovision(ctx, r, request.GetLeader()) })
}

func (s *server) Run(ctx context.Context, request *driverv1.RunRequest) (*driverv1.RunResponse, error) {
	runner, ok := s.driver.(Runner)
	if !ok {
		return nil, errUnsupported
	}
	ctx, r := s.open(ctx, request.GetResource())
	ctx, hangUp, err := reachPeers(ctx, request)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	return &driverv1.RunResponse{}, wirePause(s.granted(ctx, r, request.GetGrant(), runner.Run))
}

func (s *server) Info(ctx context.Context, request *driverv1.InfoRequest) (*driverv1.InfoResponse, error) {
	informer, ok := s.driver.(Informer)
	if !ok {
		return nil, errUnsupported
	}
	facts, err := informer.Info(s.open(ctx, request.GetResource()))
	response := &driverv1.InfoResponse{Facts: map[string]string{}}
	for name, value := range facts {
		response.Facts[wireText(name)] = wireText(value)
	}
	return response, err
}
