package probe

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// checkAttributes passes if a driver has set one of them to true, or to a number above 0.
func (r *Runner) checkAttributes(names []string) error {
	var faults []string
	for _, name := range names {
		value, err := sdk.Places{SharedRunDir: r.sharedRunDir}.Attribute(name)
		number, _ := strconv.ParseFloat(value, 64)
		switch yes, _ := keyword.ParseBool(value); {
		case err != nil:
			faults = append(faults, err.Error())
		case value == "":
			faults = append(faults, "the attribute "+name+" is not set")
		case yes || number > 0:
			return nil
		default:
			faults = append(faults, fmt.Sprintf("the attribute %s is %.40q", name, value))
		}
	}
	return errors.New(strings.Join(faults, "; "))
}
