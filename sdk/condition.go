package sdk

import (
	"errors"
	"syscall"
)

type conditionError struct{ error }

func (e conditionError) Unwrap() error { return e.error }

// Condition marks an error of Start or Status as the node's and not the service's: something that
// the node lacks for now, such as a carrier, a disk or a server. It counts as no failure. The
// service tries another node, and this one again later. Condition(nil) is nil.
func Condition(err error) error {
	if err == nil {
		return nil
	}
	return conditionError{err}
}

// IsCondition reports whether err was marked by [Condition], or tells of a full file system.
func IsCondition(err error) bool {
	return errors.As(err, new(conditionError)) || errors.Is(err, syscall.ENOSPC)
}
