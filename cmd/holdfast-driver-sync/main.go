// Command holdfast-driver-sync is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/sync"

func main() { sync.Serve() }
