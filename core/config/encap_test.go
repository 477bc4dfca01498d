package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// inn ends in the section of a resource that runs in a container.
const inn = ha + "encapnodes = E1\n[container#1]\n[app#1]\ntype = simple\nencap = true\n"

func TestAnEncapsulatedResourceHasTheScopesOfItsContainerFirst(t *testing.T) {
	for lines, want := range map[string]string{
		"user = a\nuser@n1 = b":                       "b",
		"user@n1 = b\nuser@encapnodes = {nodename}":   "e1",
		"user@encapnodes = c\nuser@e1 = d":            "d",
		"[DEFAULT]\nuser = a\nuser@encapnodes = many": "many",
	} {
		text := inn + lines + "\n[app#2]"
		assertProblems(t, check(t, text))
		in := instanceOf(t, text)
		container, lodger, outsider := &in.Resources[0], &in.Resources[1], &in.Resources[2]
		assert.Equal(t, []string{want, "container#1", "n1"}, []string{lodger.String("user"), lodger.Container, lodger.Node}, lines)
		assert.NotEqual(t, want, outsider.String("user"))
		assert.True(t, lodger.DependsOn(container))
		assert.False(t, outsider.DependsOn(container))
		evaluated, err := fileOf("web", text).Eval(factsOf(t, ""), "n1", "app#1.user")
		require.NoError(t, err)
		assert.Equal(t, want, evaluated)
	}
}

func TestEachResourceFindsItsContainer(t *testing.T) {
	in := instanceOf(t, ha+`encapnodes = e1 container#2
[container#1]
hostname = e1
[container#2]
[app#1]
type = simple
tags = encap
disable@e1 = true
[app#2]
type = simple
encap = true
disable = true
disable@e1 = false`)
	assert.Equal(t, []string{"container#2", "container#1"}, []string{in.Resources[2].Container, in.Resources[3].Container})
	outside := in.Resources[2]
	outside.Container = ""
	assert.Equal(t, spec.NeedsRestart, outside.ChangeTo(&in.Resources[2]))
}

func TestEncapRefusesWhatCannotWork(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(inn, "encapnodes = E1", "", 1):    "[app#1] encap: needs encapnodes",
		strings.Replace(inn, "[container#1]", "", 1):      "encapnodes: the service has no container",
		strings.Replace(inn, "E1", "e1 e2", 1):            "would run in both e1 and e2",
		strings.Replace(inn, "encap = true", "", 1):       "warning: ... encapnodes: has no effect",
		inn + "[container#2]":                             "e1 is not the hostname, name or id of any of container#1, container#2",
		inn + "[fs#1]\nmnt = /a\ntags = encap":            "[fs#1] tags: fs resources of type ext4 cannot ... only app.simple can",
		inn + "standby = true":                            "its container, container#1, is not",
		inn + "[container#1]\ndisable@n2 = true":          "which is disabled",
		inn + "[container#1]\ntags = noaction":            "which holdfast does not start",
		inn + "[app#2]\nuser@encapnodes = a":              "warning: ... the resource does not set encap",
		inn + "[fs#1]\nmnt = /a\ndisable = true\nencap=1": "",
	} {
		if want == "" {
			assertProblems(t, check(t, text))
		} else {
			assertProblems(t, check(t, text), want)
		}
	}
}
