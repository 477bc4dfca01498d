// Command holdfast-driver-samba is launched by the agent.
package main

import "github.com/holdfast-ha/holdfast/plugins/samba"

func main() { samba.Serve() }
