package report

import (
	"github.com/holdfast-ha/holdfast/core/config"
)

// Validation is what `validate` prints.
type Validation struct {
	Valid    bool      `json:"valid"`
	Problems []Problem `json:"problems"`
}

// Problem is an error or a warning in a file.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Section string `json:"section,omitempty"`
	Keyword string `json:"keyword,omitempty"`
	Message string `json:"message"`
	Warning bool   `json:"warning,omitempty"`
}

// NewValidation sorts problems and judges them.
func NewValidation(problems config.Problems) Validation {
	return Validation{Valid: !problems.Failed(), Problems: append([]Problem{}, each(problems.Sorted(), problemOf)...)}
}

// With adds problems that the agent could not see, such as a file that cannot be read.
func (v Validation) With(more config.Problems) Validation {
	return NewValidation(append(v.ConfigProblems(), more...))
}

// ConfigProblems are the problems as the package config has them.
func (v Validation) ConfigProblems() config.Problems { return each(v.Problems, Problem.original) }

func problemOf(p config.Problem) Problem {
	return Problem{File: p.File, Line: p.Line, Section: p.Section, Keyword: p.Keyword, Message: p.Message, Warning: p.Warning}
}

func (p Problem) original() config.Problem {
	return config.Problem{File: p.File, Line: p.Line, Section: p.Section, Keyword: p.Keyword, Message: p.Message, Warning: p.Warning}
}

func (p Problem) String() string { return p.original().String() }
