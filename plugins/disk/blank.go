package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/blank"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

const sectorSize = 512

// signatureOf names what blkid finds on a device, if anything.
func signatureOf(ctx context.Context, device string) (string, error) {
	const foundNothing = 2
	output, err := tool.Output(ctx, "blkid", "-p", "-o", "export", device)
	if tool.ExitCode(err) == foundNothing {
		return "", nil
	}
	found := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[name] = value
	}
	return cmp.Or(found["PTTYPE"], found["TYPE"]), err
}

func checkZeros(ctx context.Context, device string) error {
	err := blank.Check(ctx, device)
	if data := (*blank.DataError)(nil); errors.As(err, &data) {
		return fmt.Errorf("%w, so it is not made a physical volume: run pvcreate on it if that is not needed", err)
	}
	return err
}
