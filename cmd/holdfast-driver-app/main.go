// Command holdfast-driver-app is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/app"

func main() { app.Serve() }
