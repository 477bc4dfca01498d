package main

type caseName string

const (
	powerLoss  caseName = "power-loss"
	leaderLoss caseName = "leader-loss"
	pairLoss   caseName = "pair"
	move       caseName = "move"
	kill       caseName = "kill"
	crowd      caseName = "hundred"
	idle       caseName = "idle"
	blip       caseName = "blip"
	saturated  caseName = "saturation"

	primaryLoss caseName = "pg-power-loss"
	primaryCut  caseName = "pg-partition"
	switchover  caseName = "pg-switchover"
)

type benchCase struct {
	name   caseName
	title  string
	layout layout
	run    func(*trial) figures
	// usual leaves out the systems whose figures no target needs and would tell nothing new.
	usual []systemName
}

// cases run in this order. Idle comes first, while every node's daemons are of one age.
var cases = []benchCase{
	{idle, "Idle owner of one service", trioLayout, measureIdle, []systemName{holdfast, pacemaker, keepalived}},
	{powerLoss, "Power loss", trioLayout, cutPower(follower), []systemName{holdfast, holdfastShort, pacemaker, pacemakerDefaults, keepalived}},
	{
		leaderLoss, "Power loss of Consul's leader or the DC", trioLayout, cutPower(leader), []systemName{holdfast, pacemaker, pacemakerDefaults},
	},
	{pairLoss, "Power loss in a pair", pairLayout, cutPairsPower, []systemName{holdfast, pacemaker}},
	{move, "Planned move", trioLayout, moveService, []systemName{holdfast, pacemaker, keepalived}},
	{kill, "Program killed", trioLayout, killProgram, []systemName{holdfast, pacemaker}},
	{crowd, "Power loss with 100 services", crowdLayout, cutCrowdsPower, []systemName{holdfast, pacemakerDefaults}},
	{blip, "Owner cut off for 2 s", trioLayout, cutOffBriefly, []systemName{holdfast, pacemaker, keepalived}},
	{saturated, "Processors and disk saturated", trioLayout, saturate, []systemName{holdfast}},
	{primaryLoss, "PostgreSQL: power loss", databaseLayout, strikePrimary(cutPrimarysPower), []systemName{holdfast, patroni}},
	{primaryCut, "PostgreSQL: primary cut off from its peers", databaseLayout, strikePrimary(cutPrimaryOff), []systemName{holdfast, patroni}},
	{switchover, "PostgreSQL: switchover", databaseLayout, strikePrimary(switchPrimary), []systemName{holdfast, patroni}},
}

func (c benchCase) trials() int {
	switch {
	case c.name != saturated:
		return *trials
	case *saturation > 0:
		return 1
	}
	return 0
}

func caseNames() (names []caseName) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}
