package config

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config/cpulist"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func FuzzNodeSelector(f *testing.F) {
	for _, seed := range []string{"n1 N2", "* n1", "n[!2] az=east m?.*", "n1,n2", "["} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, selector string) {
		fc := fileOf("web", "").newContext(factsOf(t, ""))
		selected := fc.selectNodes(selector, place{})
		require.Subset(t, fc.allNodes(), selected)
		require.Equal(t, selected, unique(slices.Clone(selected)))
	})
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"Web", "svc/web", "root/svc/web", "./svc/a", "namespaces/test/svc/web.conf"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (spec.Path, error){spec.ParsePath, spec.PathOfFile} {
			if path, err := parse(text); err == nil {
				again, err := spec.ParsePath(string(path))
				require.NoError(t, err)
				require.Equal(t, path, again)
				require.Equal(t, path, spec.PathFromFlat(path.Flat()))
				require.NotContains(t, path.Flat(), "/")
			}
		}
	})
}

func FuzzKey(f *testing.F) {
	for _, seed := range []string{"nodes", "fs#1.mnt", "app#a.b.start@n1.example.org", "fence#a.option.ip", "affinity"} {
		f.Add(seed, "a b")
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		_, _ = fileOf("web", inn).Eval(factsOf(t, ""), "n1", key)
		text, err := Set(ha, key, value)
		if err != nil {
			return
		}
		if got, set := fileOf("web", text).Get(key); set {
			require.Equal(t, value, got)
		}
	})
}

func FuzzCPUList(f *testing.F) {
	f.Add("0-2, 5,1")
	f.Fuzz(func(t *testing.T, text string) {
		if list, err := cpulist.Parse(text); err == nil {
			again, err := cpulist.Parse(list.String())
			require.NoError(t, err)
			require.Equal(t, list, again)
			require.True(t, slices.IsSorted(list))
		}
	})
}
