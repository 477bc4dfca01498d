package fs

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/sdk"
)

// section reads a type and then keywords, separated by spaces.
func section(text string) sdk.Resource {
	words := strings.Fields(text)
	return resource(words[0], words[1:]...)
}

func TestValidateNamesTheKeywordAtFault(t *testing.T) {
	for text, want := range map[string]string{
		"ext4 mnt=/srv dev=/dev/sdb":                           "",
		"auto mnt=/srv dev=nas:/a":                             "",
		"nfs mnt=/srv dev=[fd00::1]:/a":                        "",
		"ext4 mnt=srv dev=/dev/sdb":                            "mnt: ",
		"tmpfs mnt=/srv/..":                                    "mnt: /srv/.. belongs to the node",
		"ext4 mnt=/srv dev=sdb":                                "dev: ",
		"ext4 mnt=/srv dev=LABEL=":                             "dev: ",
		"nfs mnt=/srv dev=/a":                                  "dev: ",
		"ceph mnt=/srv dev=--all":                              "dev: ",
		"bind mnt=/srv dev=a":                                  "dev: ",
		"nfs mnt=/srv dev=nas:/a mnt_opt=hard,bg":              "mnt_opt: bg could",
		"cifs mnt=/srv dev=//nas/a mnt_opt=password=hunter2":   "mnt_opt: password would show",
		"cifs mnt=/srv dev=//nas/a mnt_opt=username=a%hunter2": "mnt_opt: the password in username",
		"directory path=/srv perm=rwx":                         "perm: ",
		"directory path=/srv perm=17777":                       "perm: ",
		"nfs mnt=/srv dev=nas:/a force_unmount=true":           "warning: force_unmount: has no effect",
		"gfs2 mnt=/srv dev=/dev/sdb force_fsck=true":           "warning: force_fsck: has no effect",
		"ext4 mnt=/srv dev=/dev/vg/a vg=vg":                    "warning: vg: has no effect",
	} {
		var got string
		for _, p := range (driver{}).Validate(t.Context(), section(text), false).Problems {
			got += map[bool]string{true: "warning: "}[p.Warning] + p.Keyword + ": " + p.Message
		}
		assert.True(t, strings.HasPrefix(got, want) && (got == "") == (want == ""), "%s: %s", text, got)
		assert.NotContains(t, got, "hunter2")
	}
}

func TestClaimsAndContainment(t *testing.T) {
	const uuid = "0b5c3f0e-51a8-4d0c-9c5e-7a1f2d3e4b6a"
	for text, want := range map[string]string{
		"ext4 dev=/dev//sdb/":                    "[device:/dev/sdb] false",
		`xfs dev=label="Data"`:                   "[device:LABEL=Data] false",
		"xfs dev=/dev/disk/by-label/Data":        "[device:LABEL=Data] false",
		"auto dev=UUID=" + strings.ToUpper(uuid): "[device:UUID=" + uuid + "] false",
		"ext4 dev=/dev/mapper/my--vg-data":       "[device:/dev/my-vg/data] false",
		"gfs2 dev=/dev/sdb":                      "[] false",
		"nfs dev=nas:/a":                         "[] false",
		"auto dev=//nas/a":                       "[] false",
		"bind dev=/a":                            "[] false",
		"tmpfs":                                  "[] true",
		"directory path=/a":                      "[] true",
		"flag":                                   "[] true",
	} {
		v := driver{}.Validate(t.Context(), section(text+" mnt=/srv"), false)
		assert.Equal(t, want, fmt.Sprint(v.Claims, v.Contained), text)
	}
}

func TestOrderKeysPutEachMountAfterWhatItNeeds(t *testing.T) {
	inOrder := []string{
		"flag",
		"tmpfs mnt=/b/",
		"tmpfs mnt=/b/c",
		"ext4 mnt=/srv dev=/dev/sdb",
		"directory path=/srv",
		"directory path=/srv/www",
		"bind mnt=/a dev=/srv/www",
		"tmpfs mnt=/a/cache",
		"tmpfs mnt=/z",
	}
	var all []sdk.Resource
	for i, text := range inOrder {
		all = append(all, section(text))
		all[i].ID = fmt.Sprint("fs#", len(inOrder)-i)
	}
	var keys []string
	for i, r := range all {
		r.Siblings = slices.Delete(slices.Clone(all), i, i+1)
		keys = append(keys, driver{}.Validate(t.Context(), r, false).OrderKey)
	}
	assert.IsIncreasing(t, keys)
	assert.Equal(t, []string{"", "/b", "/b/c", "/srv"}, keys[:4])
}

func FuzzValidDiskHasOneClaimAndAnAbsoluteKey(f *testing.F) {
	f.Add("/srv", "/dev/mapper/a--b-c", "ro")
	f.Add("/srv/../a", `label = "x y"`, "noatime,,x=1")
	f.Fuzz(func(t *testing.T, mnt, dev, options string) {
		r := resource("ext4", "mnt="+mnt, "dev="+dev, "mnt_opt="+options)
		if v := (driver{}).Validate(t.Context(), r, false); !v.Failed() && mountOf(r).kind == kindDisk {
			assert.Len(t, v.Claims, 1)
			assert.True(t, strings.HasPrefix(v.OrderKey, "/"))
		}
	})
}

func FuzzAModeHasOnlyPermissionBits(f *testing.F) {
	f.Add("1777")
	f.Fuzz(func(t *testing.T, text string) {
		if mode, err := parsePerm(text); err == nil && text != "" {
			assert.Zero(t, mode&^0o7777)
		}
	})
}
