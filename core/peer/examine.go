package peer

import (
	"context"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	peerv1 "github.com/holdfast-ha/holdfast/proto/holdfast/peer/v1"
)

// Examiner is a [Handler] that answers `doctor`.
type Examiner interface {
	Examine(ctx context.Context) (checkup []byte, err error)
}

func (s *server) Examine(ctx context.Context, request *peerv1.ExamineRequest) (*peerv1.ExamineResponse, error) {
	if _, err := s.caller(ctx); err != nil {
		return nil, err
	}
	examiner, can := s.handler.(Examiner)
	if !can {
		return s.UnimplementedPeerServiceServer.Examine(ctx, request)
	}
	checkup, err := examiner.Examine(ctx)
	return &peerv1.ExamineResponse{Checkup: checkup}, err
}

// Examine has a member look at itself, over a connection of its own.
func (c *Client) Examine(ctx context.Context, to *cluster.Member) (checkup []byte, err error) {
	conn, err := c.dial(to)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	response, err := peerv1.NewPeerServiceClient(conn).Examine(ctx, &peerv1.ExamineRequest{}, grpc.MaxCallRecvMsgSize(maxRecordsBytes))
	return response.GetCheckup(), err
}
