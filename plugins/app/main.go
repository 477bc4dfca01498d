// Command holdfast-driver-app runs programs.
package main

import "github.com/holdfast-ha/holdfast/sdk"

func main() { sdk.Serve(&driver{}) }
