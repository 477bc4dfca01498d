//go:build !linux

package doctor

import "context"

// measure is never called on a workstation, whose CLI needs only this package's documents.
func measure(context.Context, []Directory) []Space { return nil }
