package jobs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func testCompliance(t *testing.T, l *lab.Lab) {
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	motd := l.WriteFile("motd", `
		#!/bin/sh
		case $1 in
		check) [ -e `+lab.Local+`/motd ] || { echo "no motd on $HOLDFAST_NODE"; exit 1; } ;;
		fixable) exit 2 ;;
		fix) echo "$HOLDFAST_SERVICE $HOLDFAST_ACTIVE" > `+lab.Local+`/motd ;;
		esac`)
	apply(l, "audited", "comp_schedule = @0\ncomp_schedule@n2 = @1s\ncomp_modules = "+motd+"\ncomp_modules@n3 =", idleApp)
	l.WaitUp("audited", n1)
	waitSays(l, n3, "audited on n2: compliance: motd: not ok, fixable: no motd on n2", "status")
	require.Regexp(t, `comp_schedule +@1s`, n2.Holdfast("schedule", "audited"))

	requireFails(t, n3, "n1: motd: not ok, fixable: no motd on n1; n2: motd", "compliance", "check", "audited")
	require.Empty(t, read(n1, "motd"))
	require.Contains(t, n3.Holdfast("logs", "audited"), "no motd on n1")
	require.Contains(t, n3.Holdfast("compliance", "fix", "audited"), "compliant on n1, n2")
	require.Equal(t, []string{"audited true", "audited false", ""}, []string{read(n1, "motd"), read(n2, "motd"), read(n3, "motd")})
	require.Regexp(t, `motd +n1 +fixed`, n3.Holdfast("status", "audited"))
	require.Contains(t, n3.Holdfast("status", "-o", "json"), `"fixed": true`)

	n1.Holdfast("config", "set", "audited", "comp_modules=")
	requireFails(t, n1, "it has no comp_modules", "compliance", "check", "audited")
	l.Wait("the results to go", func() bool { return !strings.Contains(n1.Holdfast("status", "audited"), "motd") })
}
