package config

import "testing"

func TestAPairWithoutAPowerDeviceIsWarnedOfWhateverTheProof(t *testing.T) {
	const (
		service = "[DEFAULT]\nnodes = n1 n2\nrecovery = restart\nfencing = lease\norchestrate = "
		power   = "[fence#pdu]\nagent = fence_apc\n"
		warning = "warning: [DEFAULT] orchestrate: a pair needs a fence device or a witness to fail over unattended, " +
			"and no device can switch off "
	)
	inPair := func(settings, orchestrate string) Problems {
		facts := factsOf(t, settings)
		facts.Pair, facts.Nodes[0].Watchdog = true, true
		return checkIn(t, facts, fileOf("web", service+orchestrate))
	}
	assertProblems(t, inPair("", "ha"), warning+"n1 or n2;")
	assertProblems(t, inPair(power+"fabric = true\n", "ha"), warning+"n1 or n2;")
	assertProblems(t, inPair(power+"nodes = n1\n", "ha"), warning+"n2;")
	assertProblems(t, inPair(power, "ha"))
	assertProblems(t, inPair("", "no"))
}
