package agent

import (
	"fmt"
	"net"

	"github.com/holdfast-ha/holdfast/core/api/server"
)

// API says how the API is served over the network. It is not, if Listen is empty.
type API struct {
	Listen            string
	CertFile, KeyFile string
}

// listenForAPI comes before the node starts, so that a port that is taken disturbs nothing.
func (a *Agent) listenForAPI() (err error) {
	if a.config.API.Listen == "" {
		return nil
	}
	if a.apiListener, err = new(net.ListenConfig).Listen(a.ctx, "tcp", a.config.API.Listen); err != nil {
		return fmt.Errorf("--api-listen: %w", err)
	}
	a.closers = append(a.closers, func() { _ = a.apiListener.Close() })
	return nil
}

func (a *Agent) serveAPI(local *server.Server) error {
	if a.apiListener == nil {
		return nil
	}
	a.log.Info("serving the API over TLS", "listen", a.apiListener.Addr())
	return local.ServeNetwork(server.Network{Listener: a.apiListener, CertFile: a.config.API.CertFile, KeyFile: a.config.API.KeyFile})
}
