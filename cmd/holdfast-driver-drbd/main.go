// Command holdfast-driver-drbd is launched by the agent, and by the kernel as DRBD's handler.
package main

import "github.com/holdfast-ha/holdfast/plugins/drbd"

func main() { drbd.Serve() }
