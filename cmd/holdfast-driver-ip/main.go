// Command holdfast-driver-ip is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/ip"

func main() { ip.Serve() }
