package nfs

import "github.com/holdfast-ha/holdfast/sdk/program"

var (
	needGanesha = program.Need{
		Argv: []string{"ganesha.nfsd", "-v"}, Before: "Release = V", Least: "4.0", Server: true,
		Why: "would ignore the settings by which clients keep their locks in a failover",
	}
	needBus = program.Need{
		Argv: []string{"dbus-daemon", "--version"}, Before: "Bus Daemon", Least: "1.11.6", Server: true, Why: "lacks --nosyslog",
	}
)
