package node

// Acting reports whether a start, a stop or a job is under way. Each has a time limit of its own.
func (n *Node) Acting() bool {
	return n.services.any(func(in *instance) bool { return in.runner.Acting() })
}
