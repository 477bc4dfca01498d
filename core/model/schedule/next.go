package schedule

import (
	"math/rand/v2"
	"time"
)

const (
	// horizon is how far Next looks: the calendar repeats after 28 years.
	horizon = 28 * 366 * day
	// catchUp is how long after its opening a window that passed without its
	// run still gets it, in case the clock was stepped over it.
	catchUp = time.Hour
	// lateness is how late a run may be without costing the next its window.
	lateness = time.Minute
)

// Never reports whether the schedule allows no time at all, as "" and "@0" do.
func (s Schedule) Never() bool { return len(s.allowed) == 0 }

// Interval returns the period of a plain @interval, which needs no wall clock.
func (s Schedule) Interval() (time.Duration, bool) {
	if len(s.allowed) != 1 || len(s.excluded) != 0 {
		return 0, false
	}
	if w := s.allowed[0]; w.allDay && w.interval > 0 && !w.oncePerDay() && w.everyDay() {
		return w.interval, true
	}
	return 0, false
}

// Next returns when the next run is due, which is now at the earliest, in now's
// time zone. last is the start of the latest run, or zero. The seed fixes the
// moments of ~ windows. The caller runs once its clock has reached the result,
// however far a step took it beyond.
func (s Schedule) Next(last, now time.Time, seed uint64) (time.Time, bool) {
	now, last = now.Round(0), last.Round(0).In(now.Location())
	// After a small step back, last keeps a window from running twice. A run
	// far in the future was timed by a wrong clock, and must not hold up all others.
	if _, plain := s.Interval(); last.After(now) && (plain || last.Sub(now) > day) {
		last = now
	}
	var next time.Time
	for _, w := range s.allowed {
		if due, ok := s.nextIn(w, last, now, seed); ok && (next.IsZero() || due.Before(next)) {
			next = due
		}
	}
	return next, !next.IsZero()
}

// oncePerDay reports whether each opening of the window gets a single run.
func (w window) oncePerDay() bool {
	return (w.random || !w.allDay) && (w.interval == 0 || w.interval >= w.length-time.Second)
}

// rested returns when the interval since the last run is over. Whole days are
// counted on the calendar, where one may have 23 or 25 hours.
func (w window) rested(last time.Time) time.Time {
	interval := w.interval
	if interval == 0 && !w.oncePerDay() {
		interval = day
	}
	if interval == 0 || interval%day != 0 {
		return last.Add(interval)
	}
	return firstInstant(wallClock(last).Add(interval), last.Location())
}

func (s Schedule) nextIn(w window, last, now time.Time, seed uint64) (time.Time, bool) {
	earliest := now
	if !last.IsZero() {
		earliest = later(now, w.rested(last))
	}
	first := dateOf(earliest).Add(-day)
	for date := first; date.Sub(first) < horizon; date = date.Add(day) {
		opens, closes, ok := w.on(date, now.Location())
		if !ok {
			continue
		}
		from := later(opens, earliest)
		if w.oncePerDay() && !last.IsZero() {
			if !last.Before(opens) {
				continue
			}
			switch {
			case from.Before(closes):
			case w.rested(last).Before(closes) && now.Before(opens.Add(catchUp)):
				closes = opens.Add(catchUp)
			case now.Before(closes) && from.Before(closes.Add(lateness)):
				from = later(opens, now)
			}
		}
		if w.random && w.oncePerDay() {
			offset := rand.New(rand.NewPCG(seed, uint64(date.Add(w.opens).Unix()))).Int64N(int64(w.length / time.Second))
			if due, ok := s.firstFree(later(from, opens.Add(time.Duration(offset)*time.Second)), closes); ok {
				return due, true
			}
		}
		if due, ok := s.firstFree(from, closes); ok {
			return due, true
		}
	}
	return time.Time{}, false
}

// firstFree returns the first instant in [from, until) that is not excluded.
func (s Schedule) firstFree(from, until time.Time) (time.Time, bool) {
search:
	for from.Before(until) {
		today := dateOf(from)
		for _, w := range s.excluded {
			for _, date := range []time.Time{today, today.Add(-day)} {
				if opens, closes, ok := w.on(date, from.Location()); ok && !from.Before(opens) && from.Before(closes) {
					from = closes
					continue search
				}
			}
		}
		return from, true
	}
	return time.Time{}, false
}

// on returns the instants of the window that opens on a date, if one does.
func (w window) on(date time.Time, zone *time.Location) (opens, closes time.Time, ok bool) {
	if !w.includes(date) {
		return opens, closes, false
	}
	opens, closes = firstInstant(date.Add(w.opens), zone), firstInstant(date.Add(w.opens+w.length), zone)
	if !closes.After(opens) { // daylight saving skipped all of it
		closes = opens.Add(w.length)
	}
	return opens, closes, true
}

// wallClock returns what the clock reads at t, as a time in UTC.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

func dateOf(t time.Time) time.Time { return wallClock(t).Truncate(day) }

// firstInstant returns when a zone's clock first reaches or passes a reading.
// time.Date leaves that open for readings that are skipped or repeated.
func firstInstant(reading time.Time, zone *time.Location) time.Time {
	withOffsetAt := func(t time.Time) time.Time {
		_, offset := t.In(zone).Zone()
		return reading.Add(-time.Duration(offset) * time.Second).In(zone)
	}
	before := withOffsetAt(reading.Add(-day))
	if wallClock(before).Equal(reading) {
		return before
	}
	if after := withOffsetAt(before); wallClock(after).Equal(reading) {
		return after
	}
	change, _ := before.ZoneBounds()
	return change
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
