package peer

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Plain rewords the error of a call to a member for an operator.
func Plain(to *cluster.Member, err error) error {
	answer, fromCall := status.FromError(err)
	switch text := answer.Message(); {
	case err == nil || !fromCall || answer.Code() == codes.Canceled:
		return err
	case strings.Contains(text, "does not have the key of"):
		return wrongKey(to)
	case answer.Code() == codes.Unavailable && strings.Contains(text, "connection refused"):
		return fmt.Errorf("no agent is running at %s", to.Address)
	case answer.Code() == codes.DeadlineExceeded, answer.Code() == codes.Unavailable && strings.Contains(text, "while dialing"):
		return fmt.Errorf("nothing answers at %s", to.Address)
	default:
		return errors.New(text)
	}
}

func wrongKey(to *cluster.Member) error {
	return fmt.Errorf("what answers at %s does not have the key of %s", to.Address, to.Node)
}
