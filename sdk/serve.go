package sdk

import (
	"context"
	"os"
	"path"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

// Protocol is the version of the driver protocol that this SDK speaks.
const Protocol = 1

const (
	pluginName = "driver"
	// overrunLimit is how long a call may go on after its context has ended.
	overrunLimit = 5 * time.Second
	// window is fixed, as gRPC would otherwise follow each message with a ping to measure the link.
	window = 1 << 20
)

var handshake = plugin.HandshakeConfig{MagicCookieKey: "HOLDFAST_DRIVER", MagicCookieValue: "resource"}

// Serve runs a driver until the agent ends it. Nothing may be printed before it.
func Serve(driver Driver) {
	log := hclog.New(&hclog.LoggerOptions{Output: os.Stderr, JSONFormat: true, Level: hclog.Debug})
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: pluginSets(&server{driver: driver, log: log}),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.ForceServerCodec(exactCodec{}), grpc.UnaryInterceptor(exitOnOverrun(log)),
				grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window))...)
		},
		Logger: log.Named("plugin"),
	})
}

// exitOnOverrun ends a driver that goes on with a call after its context has
// ended. The agent cannot see that, and the stop that follows would wait for ever.
func exitOnOverrun(log hclog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		returned := make(chan struct{})
		defer close(returned)
		defer context.AfterFunc(ctx, func() {
			select {
			case <-returned:
			case <-time.After(overrunLimit):
				var r *driverv1.Resource
				if about, ok := request.(interface{ GetResource() *driverv1.Resource }); ok {
					r = about.GetResource()
				}
				log.Error("exiting, as a call has not returned though its context ended",
					"call", path.Base(info.FullMethod), "service", r.GetService(), "resource", r.GetId())
				os.Exit(1)
			}
		})()
		return handler(ctx, request)
	}
}

// Logger returns the log of a driver call. Its lines reach the agent's log,
// naming the service and the resource.
func Logger(ctx context.Context) hclog.Logger { return hclog.FromContext(ctx) }

func pluginSets(s *server) map[int]plugin.PluginSet {
	return map[int]plugin.PluginSet{Protocol: {pluginName: &grpcPlugin{server: s}}}
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	server *server
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	driverv1.RegisterDriverServiceServer(s, p.server)
	return nil
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return driverv1.NewDriverServiceClient(conn), nil
}
