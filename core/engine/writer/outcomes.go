package writer

import "github.com/holdfast-ha/holdfast/core/engine/command"

// proposeOutcomes writes how operations have ended. Any member may, so no outcome depends on the caller or its agent.
func (w *Writer) proposeOutcomes(b *Batch) {
	for key, ops := range command.Outcomes(w.view()) {
		if b.MyTurn(string(key)) && !b.Propose(&Proposal{Subject: string(key), Ops: ops}) && b.Full() {
			return
		}
	}
}
