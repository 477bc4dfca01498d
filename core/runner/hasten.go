package runner

// Hasten brings the next check of what runs here forward. Unlike [Runner.Probe], it
// abandons none that is under way, and nothing waits for it.
func (r *Runner) Hasten() {
	for _, u := range r.units {
		if u.own {
			u.checkAt = 0
		}
	}
}
