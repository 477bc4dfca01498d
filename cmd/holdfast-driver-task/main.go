// Command holdfast-driver-task is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/task"

func main() { task.Serve() }
