package sdk

import (
	"context"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

// Protocol is the version of the driver protocol that this SDK speaks.
const Protocol = 1

const pluginName = "driver"

var handshake = plugin.HandshakeConfig{MagicCookieKey: "HOLDFAST_DRIVER", MagicCookieValue: "resource"}

// Serve runs a driver until the agent ends it. Nothing may be printed before it.
func Serve(driver Driver) {
	log := hclog.New(&hclog.LoggerOptions{Output: os.Stderr, JSONFormat: true, Level: hclog.Debug})
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: pluginSets(&server{driver: driver, log: log}),
		GRPCServer:       plugin.DefaultGRPCServer,
		Logger:           log.Named("plugin"),
	})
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
