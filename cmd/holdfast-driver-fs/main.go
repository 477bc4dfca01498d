// Command holdfast-driver-fs is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/fs"

func main() { fs.Serve() }
