package sdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

// The errors of a [Client] that callers tell apart. A call that ran out of time
// gives [context.DeadlineExceeded].
var (
	ErrUnsupported = errors.New("the driver does not offer this call")
	ErrLeaseEnded  = errors.New("the node's lease has ended")
	// ErrDriverGone leaves the outcome of the call unknown.
	ErrDriverGone = errors.New("the driver process ended")
)

// Call names an optional part of the driver contract.
type Call string

// The optional calls. CallProvision stands for Unprovision too.
const (
	CallWatch     Call = "watch"
	CallReload    Call = "reload"
	CallProvision Call = "provision"
	CallRun       Call = "run"
	CallInfo      Call = "info"
	CallReread    Call = "reread"
	CallAdopt     Call = "adopt"
)

// Manifest is a driver's description with what the SDK adds to it.
type Manifest struct {
	Description
	Protocol int
	Calls    []Call
}

// Offers reports whether the driver answers an optional call.
func (m Manifest) Offers(call Call) bool { return slices.Contains(m.Calls, call) }

// Client is the calling side of the driver contract. Its methods match those of
// [Driver] and the optional interfaces. [Launch] returns one.
type Client struct {
	rpc driverv1.DriverServiceClient
	// channelDir is where a run's channel to its peers listens.
	channelDir string
	// packs is set once Describe has shown that the driver reads packed keywords.
	packs *atomic.Bool
}

// callError turns a gRPC status back into the driver's own words.
func callError(err error) error {
	switch s := status.Convert(err); s.Code() {
	case codes.OK:
		return nil
	case codes.Unimplemented:
		return ErrUnsupported
	case codes.FailedPrecondition:
		return ErrLeaseEnded
	case codes.Aborted:
		return Condition(errors.New(s.Message()))
	case codes.OutOfRange:
		return NeedPause(errors.New(s.Message()))
	case codes.Unavailable:
		return ErrDriverGone
	case codes.DeadlineExceeded:
		return context.DeadlineExceeded
	case codes.Canceled:
		return context.Canceled
	default:
		return errors.New(s.Message())
	}
}

// Describe asks the driver for its manifest.
func (c Client) Describe(ctx context.Context) (Manifest, error) {
	response, err := c.rpc.Describe(ctx, &driverv1.DescribeRequest{})
	if response.GetReadsPackedKeywords() {
		c.packs.Store(true)
	}
	return Manifest{
		Description: descriptionFromProto(response),
		Protocol:    int(response.GetProtocol()),
		Calls:       convertAll(response.GetOptionalCalls(), func(name string) Call { return Call(name) }),
	}, callError(err)
}

// Validate calls [Driver.Validate].
func (c Client) Validate(ctx context.Context, r Resource, onNode bool) (Validation, error) {
	response, err := c.rpc.Validate(ctx, &driverv1.ValidateRequest{Resource: c.toProto(r), OnNode: onNode})
	if err != nil {
		return Validation{}, callError(err)
	}
	return validationFromProto(response)
}

// Start calls [Driver.Start].
func (c Client) Start(ctx context.Context, r Resource, grant Grant) error {
	_, err := c.rpc.Start(ctx, &driverv1.StartRequest{Resource: c.toProto(r), Grant: grantToProto(grant)})
	return callError(err)
}

// Stop calls [Driver.Stop], on the terms that [WithStop] has put in ctx.
func (c Client) Stop(ctx context.Context, r Resource) error {
	return c.stop(ctx, &driverv1.StopRequest{Resource: c.toProto(r), Urgent: Urgent(ctx)})
}

func (c Client) stop(ctx context.Context, request *driverv1.StopRequest) error {
	response, err := c.rpc.Stop(ctx, request)
	for _, detail := range status.Convert(err).Details() {
		if attached, ok := detail.(*driverv1.StopResponse); ok {
			response = attached
		}
	}
	noteKills(ctx, response.GetKills()...)
	return callError(err)
}

// Status calls [Driver.Status].
func (c Client) Status(ctx context.Context, r Resource) (Status, error) {
	response, err := c.rpc.Status(ctx, &driverv1.StatusRequest{Resource: c.toProto(r)})
	if err != nil {
		return Status{}, callError(err)
	}
	state := State(response.GetState())
	if !slices.Contains([]State{Up, Down, Warn, NotApplicable}, state) {
		return Status{}, fmt.Errorf("the driver reported the unknown state %q", state)
	}
	return Status{
		State: state, Detail: response.GetDetail(), Foreign: response.GetForeign(), Note: response.GetNote(),
		Condition: response.GetCondition(), Doubtful: response.GetDoubtful(), Reservation: Reservation(response.GetReservation()),
		Primary: response.GetPrimary(),
	}, nil
}

// Watch calls [Watcher.Watch], and returns when ctx or the watch ends.
func (c Client) Watch(ctx context.Context, r Resource, changed func()) error {
	return c.watch(ctx, &driverv1.WatchRequest{Resource: c.toProto(r)}, changed)
}

func (c Client) watch(ctx context.Context, request *driverv1.WatchRequest, changed func()) error {
	stream, err := c.rpc.Watch(ctx, request)
	for err == nil {
		if _, err = stream.Recv(); err == nil {
			changed()
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return callError(err)
}

// Reload calls [Reloader.Reload].
func (c Client) Reload(ctx context.Context, previous, r Resource, grant Grant) error {
	_, err := c.rpc.Reload(ctx, &driverv1.ReloadRequest{
		Previous: c.toProto(previous), Resource: c.toProto(r), Grant: grantToProto(grant),
	})
	return callError(err)
}

// Reread calls [Rereader.Reread].
func (c Client) Reread(ctx context.Context, r Resource, grant Grant) error {
	_, err := c.rpc.Reread(ctx, &driverv1.RereadRequest{Resource: c.toProto(r), Grant: grantToProto(grant)})
	return callError(err)
}

// Adopt calls [Adopter.Adopt].
func (c Client) Adopt(ctx context.Context, r Resource) (Adoption, error) {
	response, err := c.rpc.Adopt(ctx, &driverv1.AdoptRequest{Resource: c.toProto(r)})
	return Adoption(response.GetAdoption()), callError(err)
}

// Provision calls [Provisioner.Provision].
func (c Client) Provision(ctx context.Context, r Resource, leader bool) (bool, error) {
	response, err := c.rpc.Provision(ctx, &driverv1.ProvisionRequest{Resource: c.toProto(r), Leader: leader})
	return response.GetCreated(), callError(err)
}

// Unprovision calls [Provisioner.Unprovision].
func (c Client) Unprovision(ctx context.Context, r Resource, leader bool) error {
	_, err := c.rpc.Unprovision(ctx, &driverv1.UnprovisionRequest{Resource: c.toProto(r), Leader: leader})
	return callError(err)
}

// Run calls [Runner.Run], with the peers that [WithPeers] has put in ctx.
func (c Client) Run(ctx context.Context, r Resource, grant Grant) error {
	request := &driverv1.RunRequest{Resource: c.toProto(r), Grant: grantToProto(grant)}
	withdraw, err := c.offerPeers(ctx, request)
	if err != nil {
		return err
	}
	defer withdraw()
	_, err = c.rpc.Run(ctx, request)
	return callError(err)
}

// Info calls [Informer.Info].
func (c Client) Info(ctx context.Context, r Resource) (map[string]string, error) {
	response, err := c.rpc.Info(ctx, &driverv1.InfoRequest{Resource: c.toProto(r)})
	return response.GetFacts(), callError(err)
}
