// Command holdfast-driver-script is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/script"

func main() { script.Serve() }
