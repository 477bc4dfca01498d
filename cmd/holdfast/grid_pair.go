package main

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/api/report"
)

func renderPair(t *text, pair *report.Pair, agent report.Agent) {
	if pair == nil {
		return
	}
	switch pair.State {
	case report.PairRedundant:
		t.paint(green, "The pair is redundant.")
	case report.PairForming:
		t.paint(yellow, "The pair is forming, and not redundant yet; `holdfast cluster consul` shows what is pending.")
	case report.PairAlone:
		t.paint(yellow, "The pair is not redundant: one node is alone, without %s.", strings.Join(pair.Away, " or "))
	case report.PairDegraded:
		if strings.Contains(agent.Trouble, agent.PartnerTrouble) { // the cause stands above the grid
			t.paint(red, "The pair is degraded, and not redundant.")
		} else {
			t.paint(red, "The pair is degraded: %s", agent.PartnerTrouble)
		}
	}
}
