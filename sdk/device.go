package sdk

import (
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var (
	tagForm    = lazyregexp.New(`(?i)^(LABEL|UUID|PARTLABEL|PARTUUID)\s*=\s*(.*)$`)
	tagLink    = lazyregexp.New(`^/dev/disk/by-(label|uuid|partlabel|partuuid)/([^/]+)$`)
	mapperName = lazyregexp.New(`^/dev/mapper/((?:[^-/]|--)+)-((?:[^-/]|--)+)$`)
	longUUID   = lazyregexp.New(`(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// DeviceTag reads a device's name of the form LABEL=data or UUID=..., in any spelling.
func DeviceTag(name string) (tag, value string, ok bool) {
	form := tagForm.FindStringSubmatch(name)
	if form == nil {
		return "", "", false
	}
	tag, value = strings.ToUpper(form[1]), strings.Trim(form[2], `"'`)
	if strings.HasSuffix(tag, "UUID") && longUUID.MatchString(value) {
		value = strings.ToLower(value)
	}
	return tag, value, true
}

// DeviceName gives the spellings of one name, such as udev's and LVM's, one form,
// so that different drivers' claims on a device meet.
func DeviceName(name string) string {
	if link := tagLink.FindStringSubmatch(name); link != nil {
		name = link[1] + "=" + link[2]
	}
	if tag, value, tagged := DeviceTag(name); tagged {
		return tag + "=" + value
	}
	if volume := mapperName.FindStringSubmatch(name); volume != nil {
		return strings.ReplaceAll("/dev/"+volume[1]+"/"+volume[2], "--", "-")
	}
	return name
}
