// Command holdfast-driver-postgres is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/postgres"

func main() { postgres.Serve() }
