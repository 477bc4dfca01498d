// Package schedule reads OpenSVC's schedules and says when a run is due.
package schedule

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const (
	day        = 24 * time.Hour
	maxLength  = 1024
	maxWindows = 32
)

// Schedule says when something runs. The zero value is never.
type Schedule struct {
	allowed, excluded []window
	// off is set if an element says @0.
	off bool
}

// window is one element of a times field, on the days of its calendar.
type window struct {
	*calendar
	// opens and length are on the wall clock; a window may run past midnight.
	opens, length time.Duration
	allDay        bool
	// interval is 0 if none was given.
	interval time.Duration
	random   bool
}

// Parse reads `[!]TIMES [DAYS [WEEKS [MONTHS]]]`, or a JSON list of these.
func Parse(text string) (Schedule, error) {
	if len(text) > maxLength {
		return Schedule{}, fmt.Errorf("a schedule may be at most %d characters long", maxLength)
	}
	var entries []string
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "[") {
		entries = []string{text}
	} else if err := json.Unmarshal([]byte(text), &entries); err != nil {
		return Schedule{}, fmt.Errorf(`a list of schedules is written ["@10", "!12:00-14:00"]: %w`, err)
	}
	var s Schedule
	for _, entry := range entries {
		if err := s.add(strings.ToLower(strings.TrimSpace(entry))); err != nil {
			return Schedule{}, fmt.Errorf("schedule %q: %w", entry, err)
		}
	}
	if len(s.allowed)+len(s.excluded) > maxWindows {
		return Schedule{}, fmt.Errorf("a schedule may have at most %d time ranges", maxWindows)
	}
	return s, nil
}

// Check refuses what [Parse] does, and a schedule that can never come due but does not say so.
func Check(text string) error {
	s, err := Parse(text)
	if err != nil || s.Never() && (s.off || len(s.excluded) == 0) {
		return err
	}
	if s.Never() {
		return fmt.Errorf(`schedule %q only excludes times, so it never comes due; say when to run too, as in ["@10", "!12:00-14:00"]`,
			text)
	}
	if _, comes := s.Next(time.Time{}, time.Date(2001, time.January, 1, 0, 0, 0, 0, time.UTC), 0); !comes {
		return fmt.Errorf("schedule %q never comes due: there is no such date, or all its times are excluded; for never, write @0", text)
	}
	return nil
}

func (s *Schedule) add(entry string) error {
	if entry == "" {
		return nil
	}
	windows := &s.allowed
	if rest, negated := strings.CutPrefix(entry, "!"); negated {
		entry, windows = rest, &s.excluded
	}
	fields := strings.Fields(entry)
	if len(fields) == 5 {
		return errors.New("this is not cron's syntax; write TIMES [DAYS [WEEKS [MONTHS]]], as in @5m or 04:00 mon-fri")
	}
	if len(fields) == 0 || len(fields) > 4 {
		return errors.New("write TIMES [DAYS [WEEKS [MONTHS]]], with no space inside a field")
	}
	fields = append(fields, "*", "*", "*")
	days, err := parseCalendar(fields[1], fields[2], fields[3])
	if err != nil {
		return err
	}
	for element := range strings.SplitSeq(fields[0], ",") {
		w, err := parseWindow(element)
		if err != nil {
			return err
		}
		if w.interval == 0 && strings.Contains(element, "@") {
			s.off = true
			continue
		}
		w.calendar = days
		*windows = append(*windows, w)
	}
	return nil
}

func parseWindow(element string) (w window, err error) {
	if element == "" {
		return w, errors.New("a time range is empty")
	}
	element, w.random = strings.CutPrefix(element, "~")
	times, interval, hasInterval := strings.Cut(element, "@")
	if hasInterval {
		if _, notBare := strconv.ParseUint(interval, 10, 64); notBare == nil {
			interval += "m"
		}
		if w.interval, err = keyword.ParseDuration(interval); err != nil {
			return w, err
		}
	}
	if times == "" || times == "*" {
		w.allDay, w.length = true, day
		return w, nil
	}
	first, last, isRange := strings.Cut(times, "-")
	if !isRange {
		last = first
	}
	if w.opens, err = parseClock(first); err != nil {
		return w, err
	}
	closes, err := parseClock(last)
	w.length = (closes-w.opens+day)%day + time.Second
	return w, err
}

func parseClock(text string) (time.Duration, error) {
	for _, layout := range []string{"15:04", "15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil {
			return time.Duration(t.Hour()*3600+t.Minute()*60+t.Second()) * time.Second, nil
		}
	}
	return 0, fmt.Errorf("%q is not a time from 00:00 to 23:59:59; an interval is written @10m", text)
}
