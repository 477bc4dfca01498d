package managed

import (
	"encoding/json"
	"net/netip"
)

// Consul's usual ports.
const (
	serverPort = 8300
	gossipPort = 8301
)

func (p Party) gossipAddress() string {
	return netip.AddrPortFrom(p.Address.Addr(), gossipPort).String()
}

// consulConfig has paths relative to the directory, since a socket's may have only 107 bytes.
func consulConfig(membership Membership, self Party, data string, founding bool) ([]byte, error) {
	type object = map[string]any
	others := []string{}
	for _, server := range membership.servers() {
		if server.Key != self.Key {
			others = append(others, server.gossipAddress())
		}
	}
	return json.MarshalIndent(object{
		"node_name": self.Name, "node_id": self.id(), "datacenter": datacenter, "primary_datacenter": datacenter, "data_dir": data,
		"server": self.Server, "bootstrap": founding && self.Server && len(others) == 0, "pid_file": "consul.pid",

		"bind_addr": self.Address.Addr(), "client_addr": "127.0.0.1", "ui": true,
		"addresses":  object{"http": "127.0.0.1 unix://" + socketFile},
		"ports":      object{"server": serverPort, "serf_lan": gossipPort, "serf_wan": -1},
		"retry_join": others, "retry_interval": "1s",
		// Neither a restart nor a loss of power takes a server out of the quorum.
		"leave_on_terminate": false, "skip_leave_on_interrupt": true, "rejoin_after_leave": true,
		"autopilot":   object{"cleanup_dead_servers": false, "server_stabilization_time": "1s"},
		"performance": object{"raft_multiplier": 1},

		"encrypt": membership.Gossip, "disable_keyring_file": true,
		"ca_file": trustFile, "cert_file": identityFile, "key_file": identityFile, "tls_min_version": "tls12",
		"verify_incoming": true, "verify_outgoing": true, "verify_server_hostname": true,
		"acl": object{
			"enabled": true, "default_policy": "deny", "down_policy": "extend-cache",
			"tokens": object{"master": membership.Token, "agent": membership.Token, "agent_master": membership.localToken()},
		},
		// Between the first election and the first token, any local user could ask for one.
		"http_config": object{"block_endpoints": []string{"/v1/acl/bootstrap"}},
		"connect":     object{"enabled": false}, "disable_update_check": true, "disable_coordinates": true,

		"log_file": "./consul.log", "log_rotate_bytes": 8 << 20, "log_rotate_max_files": 4,
	}, "", "  ")
}
