// Command holdfast-driver-ocf is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/ocf"

func main() { ocf.Serve() }
