package sdk

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type pauseError struct{ error }

func (e pauseError) Unwrap() error { return e.error }

// NeedPause marks an error of [Runner.Run] as caused by files that keep changing. The agent then
// calls Run once more, with the service's programs frozen, and that outcome counts.
func NeedPause(err error) error { return pauseError{err} }

// NeedsPause reports whether err was marked by [NeedPause].
func NeedsPause(err error) bool { return errors.As(err, new(pauseError)) }

// wirePause gives the mark a code that gRPC itself never uses.
func wirePause(err error) error {
	if NeedsPause(err) {
		return status.Error(codes.OutOfRange, err.Error())
	}
	return err
}
