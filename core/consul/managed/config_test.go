package managed

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keysOf lists a JSON object's keys, those of nested objects as dotted paths.
func keysOf(text []byte) (keys []string) {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(text, &members) // any other value has none
	for key, value := range members {
		keys = append(keys, key)
		for _, nested := range keysOf(value) {
			keys = append(keys, key+"."+nested)
		}
	}
	return keys
}

func TestEachReleaseGetsTheKeysThatItKnowsAndDoesNotDeprecate(t *testing.T) {
	renamings := []struct {
		since    []string
		old, new string
	}{
		{[]string{"1.9.0", "1.11.2", "1.12.0", "2.0.1"}, "ui", "ui_config.enabled"},
		{[]string{"1.11.2", "1.12.0", "2.0.1"}, "acl.tokens.master", "acl.tokens.initial_management"},
		{[]string{"1.11.2", "1.12.0", "2.0.1"}, "acl.tokens.agent_master", "acl.tokens.agent_recovery"},
		{[]string{"1.12.0", "2.0.1"}, "ca_file", "tls.defaults.ca_file"},
		{[]string{"1.12.0", "2.0.1"}, "verify_incoming", "tls.defaults.verify_incoming"},
		{[]string{"1.12.0", "2.0.1"}, "tls_min_version", "tls.defaults.tls_min_version"},
		{[]string{"1.12.0", "2.0.1"}, "verify_server_hostname", "tls.internal_rpc.verify_server_hostname"},
	}
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	var last release
	for _, version := range []string{"1.7.3", "1.9.0", "1.11.2", "1.12.0", "2.0.1", "?"} {
		script := "#!/bin/sh\necho 'Consul v" + version + "'\n#" + last.File + "\n" // each is longer than the one before
		require.NoError(t, os.WriteFile(filepath.Join(dir, "consul"), []byte(script), 0o700))
		last = installedRelease(t.Context(), last)
		config, err := consulConfig(Membership{}, Party{}, dataDir, false, last)
		require.NoError(t, err)
		keys := keysOf(config)
		for _, renaming := range renamings {
			renamed := slices.Contains(renaming.since, version)
			assert.Equal(t, renamed, slices.Contains(keys, renaming.new), "%s in %s", renaming.new, version)
			assert.Equal(t, !renamed, slices.Contains(keys, renaming.old), "%s in %s", renaming.old, version)
		}
	}
}
