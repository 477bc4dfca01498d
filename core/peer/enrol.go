package peer

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

// ErrRefused is for a member that has the expected key, and hangs up.
var ErrRefused = errors.New("it does not accept this node's key")

// Enroller is a [Handler] that also tells allowed nodes how to reach Consul.
type Enroller interface {
	Enrol(ctx context.Context, from, key string, address netip.AddrPort) (grant []byte, err error)
}

// Signer signs with the node's key.
func (k *Key) Signer() crypto.Signer { return k.private }

// ParsePublic undoes [Key.Public].
func ParsePublic(text string) (ed25519.PublicKey, error) {
	text, err := CheckPublic(text)
	if err != nil {
		return nil, err
	}
	return base64.RawURLEncoding.DecodeString(strings.TrimPrefix(text, publicPrefix))
}

type enrolmentServer struct {
	membershipv1.UnimplementedEnrolmentServiceServer
	allowed  *AllowList
	enroller Enroller
}

func serveEnrolment(rpc *grpc.Server, allowed *AllowList, handler Handler) {
	if enroller, ok := handler.(Enroller); ok {
		membershipv1.RegisterEnrolmentServiceServer(rpc, enrolmentServer{allowed: allowed, enroller: enroller})
	}
}

func (s enrolmentServer) Enrol(ctx context.Context, request *membershipv1.EnrolRequest) (*membershipv1.EnrolResponse, error) {
	key := callerKey(ctx)
	from, err := s.allowed.nodeOf(key)
	if err != nil {
		return nil, status.Error(codes.PermissionDenied, err.Error())
	}
	address, err := netip.ParseAddrPort(request.GetAddress())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	grant, err := s.enroller.Enrol(ctx, from, key, address)
	return &membershipv1.EnrolResponse{Grant: grant}, err
}

// Enrol asks the member at an address, which must prove that it has memberKey.
func (k *Key) Enrol(ctx context.Context, own, member netip.AddrPort, memberKey string) ([]byte, error) {
	var answered atomic.Pointer[string]
	config, err := k.tlsConfig(func(key string) error {
		if answered.Store(&key); key != memberKey {
			return errStranger
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+member.String(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	response, err := membershipv1.NewEnrolmentServiceClient(conn).Enrol(ctx, &membershipv1.EnrolRequest{Address: own.String()})
	switch key, code := answered.Load(), status.Code(err); {
	case err == nil:
		return response.GetGrant(), nil
	case key == nil:
		return nil, fmt.Errorf("no agent answers at %s: %s", member, status.Convert(err).Message())
	case *key != memberKey:
		return nil, fmt.Errorf("what answers at %s does not have the key %s", member, memberKey)
	case code == codes.Unavailable || code == codes.PermissionDenied:
		return nil, fmt.Errorf("%s: %w", member, ErrRefused)
	}
	return nil, fmt.Errorf("%s: %s", member, status.Convert(err).Message())
}
