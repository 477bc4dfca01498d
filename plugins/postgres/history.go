package postgres

import (
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// longestHistory is how many promotions a replica may miss before it has to be cloned again.
const longestHistory = 50

// lsn is a position in the write-ahead log.
type lsn uint64

// mayEndWithinRecord is true at the edge of a page, the only place but a record's end up to which the log is flushed or sent.
func (l lsn) mayEndWithinRecord() bool {
	const smallestPage = 1024
	return l%smallestPage == 0
}

// segment is the name of the file that holds a position, without its timeline.
func (l lsn) segment(size lsn) string {
	return fmt.Sprintf("%08X%08X", uint64(l>>32), uint64(l&0xFFFFFFFF/size))
}

// promotion is one owner's time as the primary. A timeline's number cannot stand for it:
// two nodes choose the same one if the first is lost before anybody has followed it.
type promotion struct {
	ID      string `json:"id"`
	Cluster string `json:"cluster"`
	Token   uint64 `json:"token"`
	// Begin is the end of the log that it took over.
	Begin lsn `json:"begin"`
}

// history lists the promotions that a copy's log runs through, oldest first. A replica takes
// its primary's before it receives anything, so the last ones may still lie ahead of it.
type history []promotion

func (h history) version(position lsn) sdk.Version {
	for _, p := range slices.Backward(h) {
		if p.Begin <= position {
			return sdk.Version{Cluster: p.Cluster, Token: p.Token, Position: uint64(position)}
		}
	}
	return sdk.Version{}
}

func (h history) endsWith(cluster string, token uint64) bool {
	return len(h) > 0 && h[len(h)-1].Cluster == cluster && h[len(h)-1].Token == token
}

// promoted is the history of a copy that becomes the primary at a position.
func (h history) promoted(grant sdk.Grant, position lsn) history {
	if h.endsWith(grant.Cluster, grant.FencingToken) {
		return h
	}
	h = slices.DeleteFunc(slices.Clone(h), func(p promotion) bool { return p.Begin >= position })
	h = append(h, promotion{ID: rand.Text()[:10], Cluster: grant.Cluster, Token: grant.FencingToken, Begin: position})
	return h[max(0, len(h)-longestHistory):]
}

// sharedUntil returns how far a copy with this history may have got and still lie on the primary's.
// It reports false if the copy has followed, or been, a primary that the other knows nothing of.
func (h history) sharedUntil(primary history) (lsn, bool) {
	switch i := slices.IndexFunc(primary, func(p promotion) bool { return len(h) > 0 && p == h[len(h)-1] }); i {
	case -1:
		return 0, false
	case len(primary) - 1:
		return ^lsn(0), true
	default:
		return primary[i+1].Begin, true
	}
}
