package cluster

import (
	"encoding/json"
	"slices"
	"strings"
)

// MaxReport bounds a stored [Instance], so that Consul takes it in one transaction with a slot's release.
const MaxReport = 300 << 10

// Fit shortens the free text of a report, as far as it takes for it to be stored. It changes no slice that the report shares.
func (in *Instance) Fit() {
	// JSON may make six bytes of one, and a resource with its run has three messages.
	const mostPerLine = 20 * MaxMessage
	if (len(in.Resources)+len(in.Failures)+len(in.Copies)+6*len(in.Replicas)+in.Audit.Size()+4)*mostPerLine <= MaxReport {
		return
	}
	for limit := MaxMessage / 2; limit > 0 && in.storedSize() > MaxReport; limit /= 2 {
		in.Resources, in.Runs, in.Failures = slices.Clone(in.Resources), slices.Clone(in.Runs), slices.Clone(in.Failures)
		for i := range in.Resources {
			in.Resources[i].Detail, in.Resources[i].Info = shortenTo(in.Resources[i].Detail, limit), nil
		}
		in.Copies = slices.Clone(in.Copies)
		for i, c := range in.Copies {
			in.Copies[i].Detail = shortenTo(c.Detail, limit)
			if len(c.SetAside) > 1 {
				in.Copies[i].SetAside = c.SetAside[1:]
			}
		}
		for i := range in.Runs {
			in.Runs[i].Error = shortenTo(in.Runs[i].Error, limit)
		}
		for i := range in.Failures {
			in.Failures[i].Reason = shortenTo(in.Failures[i].Reason, limit)
		}
	}
}

func (in *Instance) storedSize() int {
	text, _ := json.MarshalIndent(in, "", "  ") // plain values
	return len(text)
}

func shortenTo(message string, limit int) string {
	const more = "..."
	if len(message) <= max(limit, len(more)) {
		return message
	}
	return strings.ToValidUTF8(message[:max(0, limit-len(more))], "") + more
}
