package main

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// manager is a running cluster manager, as the cases see it.
type manager interface {
	// settle switches on the nodes that are off, and waits until all are members and
	// nothing is left to do. It returns the node that leads Consul or is the DC, if any.
	settle() (leader *lab.Node)
	// move asks for all services to go to a node. It may return before they have.
	move(to *lab.Node)
	// daemons are its processes on a node, without Consul.
	daemons(n *lab.Node) []lab.Process
	// checkInterval is the time between its checks of a program, or 0 if it is told of an exit.
	checkInterval() time.Duration
}

type systemName string

const (
	holdfast          systemName = "holdfast"
	holdfastShort     systemName = "holdfast-shortest"
	released          systemName = "released"
	pacemaker         systemName = "pacemaker"
	pacemakerDefaults systemName = "pacemaker-defaults"
	keepalived        systemName = "keepalived"
	patroni           systemName = "patroni"
)

// system is a manager with its settings.
type system struct {
	name  systemName
	title string
	start func(lab.T, layout) (*lab.Lab, manager)
	// version is a command that prints it.
	version   []string
	needsRoot bool
	cannot    []caseName
	// startDatabase, if it can run PostgreSQL, takes the place of start for [databaseLayout].
	startDatabase func(lab.T) (*lab.Lab, manager)
}

var systems = []system{
	{
		name: holdfast, title: "holdfast", start: startHoldfast(lease.Default), startDatabase: startHoldfastDatabase,
		version: []string{"holdfast", "version"},
	},
	{
		name: holdfastShort, title: "holdfast, " + lease.Shortest.String() + " lease", start: startHoldfast(lease.Shortest),
		version: []string{"holdfast", "version"},
	},
	{name: released, title: "holdfast 0.1.0", start: startReleased, cannot: []caseName{pairLoss}},
	{
		name: pacemaker, title: "Pacemaker, token=1000", start: startPacemaker(time.Second),
		version: []string{"pacemakerd", "--version"}, needsRoot: true,
	},
	{
		name: pacemakerDefaults, title: "Pacemaker, defaults", start: startPacemaker(0),
		version: []string{"pacemakerd", "--version"}, needsRoot: true,
	},
	// It has no leader, fences nothing and starts no programs.
	{
		name: keepalived, title: "keepalived", start: startKeepalived,
		version: []string{"keepalived", "--version"}, cannot: []caseName{leaderLoss, pairLoss, pythonMove, kill, crowd},
	},
	{name: patroni, title: "Patroni, synchronous, ttl=20", startDatabase: startPatroni, version: []string{"patroni", "--version"}},
}

func systemNames() (names []systemName) {
	for _, s := range systems {
		names = append(names, s.name)
	}
	return names
}

// layout is what a lab has. Cases of one layout share it.
type layout struct {
	nodes    int
	workload workload
	// managed has holdfast run Consul itself.
	managed bool
	// fresh gives each trial a lab of its own.
	fresh bool
}

var (
	trioLayout    = layout{nodes: 3, workload: oneService}
	foundedLayout = layout{nodes: 3, workload: oneService, managed: true, fresh: true}
	pairLayout    = layout{nodes: 2, workload: oneService, managed: true}
	pythonLayout  = layout{nodes: 3, workload: pythonService}
	crowdLayout   = layout{nodes: 3, workload: manyServices}
	// databaseLayout has PostgreSQL and no labserver.
	databaseLayout = layout{nodes: 3}

	layouts = []layout{trioLayout, foundedLayout, pairLayout, pythonLayout, crowdLayout, databaseLayout}
)

func (in layout) newLab(t lab.T, nodes lab.NodeConfig) *lab.Lab {
	return lab.New(t, lab.Config{Nodes: in.nodes, NodeConfig: nodes, OnDisk: !*inMemory})
}

// bare nodes run nothing of holdfast's.
var bare = lab.NodeConfig{Consul: lab.NoConsul, NoAgent: true}

// switchOn returns the nodes that were off.
func switchOn(l *lab.Lab) (booted []*lab.Node) {
	for _, n := range l.Nodes() {
		if !n.IsOn() {
			n.PowerOn()
			booted = append(booted, n)
		}
	}
	return booted
}
