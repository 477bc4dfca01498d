package config

import "github.com/holdfast-ha/holdfast/core/model/spec"

// reservationKeywords may be set for any resource, and draw a warning where its driver lacks them.
var reservationKeywords = []string{spec.ReserveKeyword, "prkey", "no_preempt_abort"}

// settleReservation leaves the keywords to a resource only if it is to reserve. A member that
// ignores them could not write to a disk that a lost owner has left reserved.
func (e *evaluator) settleReservation(s *section, r *spec.Resource) {
	if r.WantsReservation() && !e.facts.HasOldMembers {
		return
	}
	if r.WantsReservation() {
		e.found.warnf(e.placeOfKey(s, spec.ReserveKeyword), "has no effect until all members have been upgraded")
	}
	if _, declared := r.Keywords[spec.ReserveKeyword]; declared {
		for _, name := range reservationKeywords {
			delete(r.Keywords, name)
		}
	}
}
