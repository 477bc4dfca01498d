// Package app runs programs.
package app

import "github.com/holdfast-ha/holdfast/sdk"

// Serve is the body of holdfast-driver-app.
func Serve() { sdk.Serve(&driver{}) }
