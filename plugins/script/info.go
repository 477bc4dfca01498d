package script

import (
	"context"
	"path"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// Info names a unit's cgroup, unless systemd would kill the unit for standing still.
func (driver) Info(ctx context.Context, r sdk.Resource) (map[string]string, error) {
	if r.Type != typeSystemd {
		return nil, nil
	}
	u, err := connect(ctx, r)
	if err != nil {
		return nil, err
	}
	defer u.Close()
	p, err := u.read(ctx)
	if watchdog, _ := p["WatchdogUSec"].(uint64); err != nil || watchdog != 0 || !p.populated() {
		return nil, err
	}
	main, _ := p["MainPID"].(uint32)
	if group, found := procgroup.Around(int(main), path.Base(p.text("ControlGroup"))); found {
		return map[string]string{sdk.InfoProcessGroup: group.Path()}, nil
	}
	return nil, nil
}
