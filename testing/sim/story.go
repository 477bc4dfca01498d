package sim

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// outputMark begins each line of a story that a run writes.
const outputMark = "  | "

// Story is a scripted run. Its seed fixes only delays, clocks and the waits that are ranges.
// testdata/README.md describes the text.
type Story struct {
	// Rows are the events of docs/safety.md that it shows.
	Rows []string
	// Tests name those that show what the simulator cannot.
	Tests []string
	// Races is how many seeds it takes to hit the moment that it aims at, or 0 if each tells the same.
	Races uint64
	lines []string
}

// ReadStory parses a story's text, leaving out its output.
func ReadStory(text string) (*Story, error) {
	s := &Story{}
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, outputMark) {
			continue
		}
		s.lines = append(s.lines, line)
		var err error
		switch word, rest, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case word == "row":
			s.Rows = append(s.Rows, rest)
		case word == "see":
			s.Tests = append(s.Tests, rest)
		case word == "race":
			s.Races, err = strconv.ParseUint(rest, 10, 64)
		case word != "" && word != "#" && steps[word] == nil:
			err = fmt.Errorf("there is no step %s", word)
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
	}
	return s, nil
}

// Run plays the story, heals all, and waits for the services. It checks what [Run] does.
func (s *Story) Run(seed uint64, timeline io.Writer) Outcome {
	_, outcome := s.Tell(seed, timeline)
	return outcome
}

// Tell is [Story.Run], and also returns the text with what happened under each step.
func (s *Story) Tell(seed uint64, timeline io.Writer) (string, Outcome) {
	t := &teller{world: newWorld(seed, timeline)}
	t.notes = &notes{}
	var text strings.Builder
	for _, line := range s.lines {
		text.WriteString(line)
		words := strings.Fields(line)
		if len(words) == 0 || steps[words[0]] == nil || t.failure != nil {
			continue
		}
		t.tell("story", "%s", strings.TrimSpace(line))
		steps[words[0]](t, words[1:])
		if t.unbroken != nil && !slices.Equal(t.unbroken, t.everything()) {
			t.fail(RidesOut, "a service was interrupted")
		}
		for _, note := range t.notes.take() {
			if s.Races == 0 {
				text.WriteString(outputMark + note + "\n")
			}
		}
	}
	if len(t.machines) > 0 {
		t.heal(nil)
		t.settle("after healing")
	}
	return text.String(), t.outcome()
}
