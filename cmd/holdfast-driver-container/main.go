// Command holdfast-driver-container is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/container"

func main() { container.Serve() }
