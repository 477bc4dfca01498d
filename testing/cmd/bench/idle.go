package main

import "time"

const mebibyte = 1 << 20

// measureIdle looks at the owner, while no client asks and it is not the leader.
// The processor time includes that of the agents and checks that the daemons run.
func measureIdle(t *trial) figures {
	owner := t.arrange(follower)
	daemons, consul := t.manager.daemons(owner), owner.Processes("consul", "agent")
	began, before, consulBefore := time.Now(), owner.Usage(daemons...), owner.Usage(consul...)
	t.sleep(*idleWindow)
	took, after, consulAfter := time.Since(began), owner.Usage(daemons...), owner.Usage(consul...)
	percent := func(used time.Duration) float64 { return 100 * used.Seconds() / took.Seconds() }
	found := figures{rss: float64(after.RSS) / mebibyte, pss: float64(after.PSS) / mebibyte, cpu: percent(after.CPU - before.CPU)}
	if len(consul) > 0 {
		found[consulRSS], found[consulCPU] = float64(consulAfter.RSS)/mebibyte, percent(consulAfter.CPU-consulBefore.CPU)
	}
	return found
}
