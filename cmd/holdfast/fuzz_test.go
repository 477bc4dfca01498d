package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzANodesAddressCanBeDialled(f *testing.F) {
	for _, seed := range []string{"10.0.0.1", "10.0.0.1:7421", "[fd00::1]:1", "fe80::1%eth0", "::"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := parseAddress("it", text); err == nil {
			require.NotZero(t, address.Port())
			again, err := parseAddress("it", address.String())
			require.NoError(t, err)
			require.Equal(t, address, again)
		}
	})
}
