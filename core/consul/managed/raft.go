package managed

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"regexp"
	"time"

	"github.com/hashicorp/consul/api"
)

// RaftState is how a server stands in Raft.
type RaftState struct {
	// Follower is false for a leader and for a candidate.
	Follower bool `json:"follower"`
	// Silence is the time since it heard a leader.
	Silence time.Duration `json:"silence"`
	// LogTerm and LogIndex are those of its last entry.
	LogTerm  uint64 `json:"log_term"`
	LogIndex uint64 `json:"log_index"`
	// voters are the ids of the servers with a vote.
	voters []string
}

func (s RaftState) lostLeader() bool { return s.Follower && s.Silence >= leaderLostAfter }

// raftStats are a part of /v1/agent/self.
type raftStats struct {
	State         string `json:"state"`
	LastContact   string `json:"last_contact"`
	LogTerm       uint64 `json:"last_log_term,string"`
	LogIndex      uint64 `json:"last_log_index,string"`
	Configuration string `json:"latest_configuration"`
}

var voterID = regexp.MustCompile(`Suffrage:Voter ID:(\S+)`)

// raftState needs no quorum.
func (k *Keeper) raftState(ctx context.Context) (RaftState, error) {
	client, err := k.clientAs(k.Membership().localToken())
	if err != nil {
		return RaftState{}, err
	}
	var self struct{ Stats struct{ Raft raftStats } }
	if _, err := client.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx)); err != nil {
		return RaftState{}, err
	}
	stats := self.Stats.Raft
	state := RaftState{Follower: stats.State == "Follower", Silence: math.MaxInt64, LogTerm: stats.LogTerm, LogIndex: stats.LogIndex}
	for _, match := range voterID.FindAllStringSubmatch(stats.Configuration, -1) {
		state.voters = append(state.voters, match[1])
	}
	if stats.LastContact != "never" {
		state.Silence, err = time.ParseDuration(stats.LastContact)
	}
	return state, err
}

// What servers send to each other's port. Releases keep it as it is, since they must work together during an upgrade.
const (
	selectTLS  = "\x03"
	selectRaft = "\x01"
	// timeoutNowRequest is the message's type, and {"ProtocolVersion": 3} in MessagePack.
	timeoutNowRequest = "\x03" + "\x81\xafProtocolVersion\x03"
	// noError is the empty string with which a good answer begins.
	noError = 0xa0
)

// timeoutNow has this node's server stand for election at once, and the others vote without waiting for their timers.
// It is the message with which a Raft leader hands over. Consul's HTTP API can send it only through a leader that lives.
func (k *Keeper) timeoutNow(ctx context.Context) error {
	pair, pairErr := tls.LoadX509KeyPair(k.path(identityFile), k.path(identityFile))
	roots, rootsErr := os.ReadFile(k.path(trustFile))
	if err := errors.Join(pairErr, rootsErr); err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: serverName}
	config.RootCAs.AppendCertsFromPEM(roots)

	plain, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(k.Listen.Addr(), serverPort).String())
	if err != nil {
		return err
	}
	conn := tls.Client(plain, config)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = plain.Close() })()
	if _, err := io.WriteString(plain, selectTLS); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, selectRaft+timeoutNowRequest); err != nil {
		return err
	}
	answer := make([]byte, 256)
	size, err := io.ReadAtLeast(conn, answer, 1)
	if err == nil && answer[0] != noError {
		return fmt.Errorf("it answers %q", answer[:size])
	}
	return err
}
