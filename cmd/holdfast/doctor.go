package main

import (
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/doctor"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name: "doctor", Usage: "say what would go wrong at the next failure, and the fix", Flags: commonFlags(),
		Description: "The exit status is 1 if there is a problem, and 0 if there are only warnings.",
		Action: online(exactly(0), func(c *call) error {
			answer, err := c.agent.Doctor(c.ctx, &agentv1.DoctorRequest{})
			if err != nil {
				return err
			}
			diagnosis, err := showAnswer(c, answer, renderDiagnosis)
			if err == nil && problemsIn(diagnosis) > 0 {
				return errShown
			}
			return err
		}),
	}
}

func problemsIn(diagnosis doctor.Diagnosis) (problems int) {
	for _, finding := range diagnosis.Findings {
		if finding.Severity == doctor.Problem {
			problems++
		}
	}
	return problems
}

func renderDiagnosis(t *text, diagnosis doctor.Diagnosis) {
	colours := map[doctor.Severity]colour{doctor.Problem: red, doctor.Warning: yellow}
	for _, finding := range diagnosis.Findings {
		t.paint(colours[finding.Severity], "%s: %s", finding.Severity, finding.Message)
		t.line("  fix: %s", finding.Fix)
	}
	t.gap()
	problems := problemsIn(diagnosis)
	t.paint(bold, "%s, %s", count(problems, "problem"), count(len(diagnosis.Findings)-problems, "warning"))
}
