package scsi

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// key is what a node registers. Unless prkey sets it, it is a mark of the cluster followed by the
// fencing token, so that the disk itself tells an owner that it has been replaced.
type key uint64

const tokenBits = 48

func (k key) String() string { return fmt.Sprintf("0x%x", uint64(k)) }

func keyFor(grant sdk.Grant) key {
	hash := sha256.Sum256([]byte(grant.Cluster))
	mark := binary.BigEndian.Uint16(hash[:]) | 1<<15
	return key(uint64(mark)<<tokenBits | grant.FencingToken&(1<<tokenBits-1))
}

// follows reports whether k is that of a later owner in the same cluster.
func (k key) follows(earlier key) bool { return k>>tokenBits == earlier>>tokenBits && k > earlier }

func parseKey(text string) (key, error) {
	number, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0x"), 16, 64)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%q is not a key: write up to 16 hexadecimal digits, not all zero", text)
	}
	return key(number), nil
}
