// Command holdfast-driver-nfs is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/nfs"

func main() { nfs.Serve() }
