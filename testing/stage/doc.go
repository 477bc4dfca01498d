// Package stage sets up real programs for tests of drivers: systemd, podman and
// docker. Its scripts are for a sandbox or a lab's node, whose mounts are private.
package stage
