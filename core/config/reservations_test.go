package config

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestAReservedDiskNeedsOnlyTheLease(t *testing.T) {
	const disk, reserve = "[disk#1]\ntype = raw\n", "scsireserv = true\n"
	facts := withoutWatchdogs(factsOf(t, ""))
	proof := func(text string) spec.Proof { return instanceOn(t, facts, "n1", ha+text).Proof }
	check := func(text string) Problems { return checkIn(t, facts, fileOf("db", ha+text)) }
	assert.Equal(t, spec.ProofLease, proof(disk+reserve))
	assert.Empty(t, check(reserve+disk+"[app#1]\ntype = simple\n"))
	for _, spoiler := range []string{"pre_start = /bin/login", "tags = nostatus", "tags = noaction", "[app#1]"} {
		assert.Equal(t, spec.ProofWatchdog, proof(reserve+disk+spoiler), spoiler)
	}
	assertProblems(t, check(disk), "warning: ... For SCSI disks, scsireserv = true does instead")
	assertProblems(t, check(reserve+"[app#1]\ntype = simple\n"), "warning: ... scsireserv: has no effect")
	assert.Empty(t, instanceOn(t, facts, "n1", ha+disk).Resources[0].Keywords, "an upgrade changes nothing of what runs without it")

	facts.HasOldMembers = true
	assertProblems(t, check(disk+reserve), "warning: ... a takeover needs", "warning: ... until all members have been upgraded")
}
