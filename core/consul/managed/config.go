package managed

import (
	"encoding/json"
	"maps"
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

type object = map[string]any

// consulConfig has paths relative to the directory, since a socket's may have only 107 bytes.
func consulConfig(membership Membership, self Party, data string, founding bool, program release) ([]byte, error) {
	others := []string{}
	for _, server := range membership.servers() {
		if server.Key != self.Key {
			others = append(others, server.gossipAddress())
		}
	}
	tokens := object{"agent": membership.Token, "master": membership.Token, "agent_master": membership.localToken()}
	if program.atLeast(1, 11) {
		tokens = object{"agent": membership.Token, "initial_management": membership.Token, "agent_recovery": membership.localToken()}
	}
	config := object{
		"node_name": self.Name, "node_id": self.id(), "datacenter": datacenter, "primary_datacenter": datacenter, "data_dir": data,
		"server": self.Server, "bootstrap": founding && self.Server && len(others) == 0, "pid_file": "consul.pid",

		"bind_addr": self.Address.Addr(), "client_addr": "127.0.0.1",
		"addresses":  object{"http": "127.0.0.1 unix://" + socketFile},
		"ports":      object{"server": serverPort, "serf_lan": gossipPort, "serf_wan": -1},
		"retry_join": others, "retry_interval": "1s",
		// Neither a restart nor a loss of power takes a server out of the quorum.
		"leave_on_terminate": false, "skip_leave_on_interrupt": true, "rejoin_after_leave": true,
		"autopilot":   object{"cleanup_dead_servers": false, "server_stabilization_time": "1s"},
		"performance": object{"raft_multiplier": 1},

		"encrypt": membership.Gossip, "disable_keyring_file": true,
		"acl": object{"enabled": true, "default_policy": "deny", "down_policy": "extend-cache", "tokens": tokens},
		// Between the first election and the first token, any local user could ask for one.
		"http_config": object{"block_endpoints": []string{"/v1/acl/bootstrap"}},
		"connect":     object{"enabled": false}, "disable_update_check": true, "disable_coordinates": true,

		"log_file": "./consul.log", "log_rotate_bytes": 8 << 20, "log_rotate_max_files": 4,
	}
	maps.Copy(config, uiConfig(program))
	maps.Copy(config, tlsConfig(program))
	return json.MarshalIndent(config, "", "  ")
}

// A key that a release does not know is fatal to it, and one that it deprecates may be unknown to the next.

func uiConfig(program release) object {
	if program.atLeast(1, 9) {
		return object{"ui_config": object{"enabled": true}}
	}
	return object{"ui": true}
}

func tlsConfig(program release) object {
	common := object{
		"ca_file": trustFile, "cert_file": identityFile, "key_file": identityFile, "verify_incoming": true, "verify_outgoing": true,
	}
	if program.atLeast(1, 12) {
		common["tls_min_version"] = "TLSv1_2"
		return object{"tls": object{"defaults": common, "internal_rpc": object{"verify_server_hostname": true}}}
	}
	common["tls_min_version"], common["verify_server_hostname"] = "tls12", true
	return common
}
