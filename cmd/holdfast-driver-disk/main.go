// Command holdfast-driver-disk is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/disk"

func main() { disk.Serve() }
