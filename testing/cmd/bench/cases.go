package main

type caseName string

const (
	powerLoss  caseName = "power-loss"
	leaderLoss caseName = "leader-loss"
	pairLoss   caseName = "pair"
	move       caseName = "move"
	pythonMove caseName = "python-move"
	kill       caseName = "kill"
	crowd      caseName = "hundred"
	idle       caseName = "idle"
	blip       caseName = "blip"
	quiet      caseName = "quiet"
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
	// usual are the systems that a target needs, and the last release where that shows a regression.
	usual []systemName
}

// cases run in this order. Idle comes first, while every node's daemons are of one age.
var cases = []benchCase{
	{idle, "Idle owner of one service", trioLayout, measureIdle, []systemName{holdfast, released}},
	{powerLoss, "Power loss", trioLayout, cutPower(follower), []systemName{holdfast, holdfastShort, released, keepalived}},
	{leaderLoss, "Power loss of Consul's leader", foundedLayout, cutPower(leader), []systemName{holdfast, released}},
	{pairLoss, "Power loss in a pair", pairLayout, cutPairsPower, []systemName{holdfast, pacemaker}},
	{pythonMove, "Planned move of a Python server", pythonLayout, moveService, []systemName{holdfast, released, pacemaker}},
	{move, "Planned move", trioLayout, moveService, []systemName{holdfast, released}},
	{kill, "Program killed", trioLayout, killProgram, []systemName{holdfast, released}},
	{crowd, "Power loss with 100 services", crowdLayout, cutCrowdsPower, []systemName{holdfast, released}},
	{blip, "Owner cut off for 2 s", trioLayout, cutOffBriefly, []systemName{holdfast, keepalived}},
	{quiet, "No fault", trioLayout, leaveAlone, []systemName{holdfastShort}},
	{saturated, "Processors and disk saturated", trioLayout, saturate, []systemName{holdfast}},
	{primaryLoss, "PostgreSQL: power loss", databaseLayout, strikePrimary(cutPrimarysPower), []systemName{holdfast, patroni}},
	{primaryCut, "PostgreSQL: primary cut off from its peers", databaseLayout, strikePrimary(cutPrimaryOff), []systemName{holdfast, patroni}},
	{switchover, "PostgreSQL: switchover", databaseLayout, strikePrimary(switchPrimary), []systemName{holdfast, patroni}},
}

func (c benchCase) trials(on systemName) int {
	switch {
	case c.name == saturated && *saturation <= 0, c.name == quiet && *quietWindow <= 0:
		return 0
	case c.name == saturated, c.name == quiet:
		return 1
	case c.name == leaderLoss && on == holdfast:
		return *leaderTrials
	}
	return *trials
}

func caseNames() (names []caseName) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}
