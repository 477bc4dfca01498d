package schedule

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, text string) Schedule {
	t.Helper()
	s, err := Parse(text)
	require.NoError(t, err)
	return s
}

func at(t *testing.T, zone, text string) time.Time {
	t.Helper()
	location, err := time.LoadLocation(zone)
	require.NoError(t, err)
	instant, err := time.ParseInLocation("2006-01-02 15:04", text, location)
	require.NoError(t, err)
	return instant
}

// runs lists the first runs of a schedule that is followed to the letter.
func runs(t *testing.T, text string, now time.Time, count int, layout string) string {
	t.Helper()
	s := parse(t, text)
	var last time.Time
	var all []string
	for range count {
		next, ok := s.Next(last, now, 1)
		require.True(t, ok, text)
		last, now, all = next, next, append(all, next.Format(layout))
	}
	return strings.Join(all, ", ")
}

// examples begin on Tuesday 1 January 2030 at 08:30.
var examples = map[string]string{
	"@10":                        "01-01 08:30, 01-01 08:40, 01-01 08:50",
	"*@10M":                      "01-01 08:30, 01-01 08:40, 01-01 08:50",
	"@30s":                       "01-01 08:30, 01-01 08:30, 01-01 08:31",
	"*":                          "01-01 08:30, 01-02 08:30, 01-03 08:30",
	"09:00":                      "01-01 09:00, 01-02 09:00, 01-03 09:00",
	"04:00-06:00":                "01-02 04:00, 01-03 04:00, 01-04 04:00",
	"04:00-06:00@121":            "01-02 04:00, 01-03 04:00, 01-04 04:00",
	"04:00-06:00@2d":             "01-02 04:00, 01-04 04:00, 01-06 04:00",
	"23:00-01:00@90":             "01-01 23:00, 01-02 00:30, 01-02 23:00",
	"08:00-09:00@1h Fri-Mon":     "01-04 08:00, 01-05 08:00, 01-06 08:00",
	"08:00-10:00@1h mon-fri":     "01-01 08:30, 01-01 09:30, 01-02 08:00",
	"02:00-03:00,14:00-15:00":    "01-01 14:00, 01-02 02:00, 01-02 14:00",
	"* :last":                    "01-31 00:00, 02-28 00:00, 03-31 00:00",
	"* *:-2":                     "01-30 00:00, 02-27 00:00, 03-30 00:00",
	"* mon:first":                "04-01 00:00, 07-01 00:00, 09-01 00:00",
	"* sunday 2-3":               "01-13 00:00, 01-20 00:00, 01-12 00:00",
	"* :1 * %2":                  "02-01 00:00, 04-01 00:00, 06-01 00:00",
	"* :1 * %3+2":                "01-01 08:30, 04-01 00:00, 07-01 00:00",
	"* :+15 * dec-jan":           "01-15 00:00, 12-15 00:00, 01-15 00:00",
	" 12:00\t6,7 ":               "01-05 12:00, 01-06 12:00, 01-12 12:00",
	`["@60", "!09:00-14:00"]`:    "01-01 08:30, 01-01 14:00, 01-01 15:00",
	`["12:00", "!* wed-thu"]`:    "01-01 12:00, 01-04 12:00, 01-05 12:00",
	`["@12h", "!20:00-03:59"]`:   "01-01 08:30, 01-02 03:59, 01-02 15:59",
	`["09:00 tue", "10:00 fri"]`: "01-01 09:00, 01-04 10:00, 01-08 09:00",
}

func TestExamplesRunAtTheTimesGiven(t *testing.T) {
	for text, want := range examples {
		assert.Equal(t, want, runs(t, text, at(t, "UTC", "2030-01-01 08:30"), 3, "01-02 15:04"), text)
	}
}

func TestSchedulesThatAreNeverDue(t *testing.T) {
	for text, plainly := range map[string]bool{"": true, "@0": true, "[]": true,
		"!09:00": true, "* :30 * feb": false, `["@1", "!*"]`: false} {
		s := parse(t, text)
		_, due := s.Next(time.Time{}, at(t, "UTC", "2030-01-01 08:30"), 0)
		assert.False(t, due, text)
		assert.Equal(t, plainly, s.Never(), text)
	}
}

func TestOnlyAPlainIntervalNeedsNoWallClock(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"@1m": time.Minute, "*@2 * * *": 2 * time.Minute, "@500ms": 500 * time.Millisecond,
		"@1m mon": 0, "08:00-09:00@1": 0, `["@1", "!09:00"]`: 0, "": 0,
	} {
		got, plain := parse(t, text).Interval()
		assert.Equal(t, want, got, text)
		assert.Equal(t, want != 0, plain, text)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"10m":                               "an interval is written @10m",
		"24:00":                             "not a time",
		"@soon":                             "not a duration",
		"@":                                 "not a duration",
		"09:00,":                            "empty",
		"* mon, tue":                        "empty element",
		"* moonday":                         "not a weekday",
		"* :32":                             "not a day of the month",
		"* * 54":                            "not a week",
		"* * * 13":                          "not a month",
		"* * * %0":                          "not a month filter",
		"* * * * *":                         "TIMES [DAYS",
		"[@10]":                             "a list of schedules",
		strings.Repeat("09:00,", 32) + "@1": "at most 32",
		strings.Repeat(" ", 1025):           "at most 1024",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestARandomMomentIsFixedByTheSeedAndRunsOnceADay(t *testing.T) {
	s, opens := parse(t, "~00:00-06:00"), at(t, "UTC", "2030-01-02 00:00")
	moments := map[time.Time]bool{}
	for seed := range uint64(20) {
		due, _ := s.Next(time.Time{}, opens.Add(-time.Hour), seed)
		require.WithinRange(t, due, opens, opens.Add(6*time.Hour))
		again, _ := s.Next(time.Time{}, due.Add(-time.Second), seed)
		require.Equal(t, due, again)
		next, _ := s.Next(due, due, seed)
		require.WithinRange(t, next, opens.Add(day), opens.Add(day+6*time.Hour))
		moments[due] = true
	}
	assert.Greater(t, len(moments), 15)
	assert.Equal(t, "00:00, 01:00", runs(t, "~00:00-06:00@1h", opens, 2, "15:04"), "~ means nothing with a short interval")
}

func TestDaylightSavingNeitherSkipsNorRepeatsARun(t *testing.T) {
	for _, c := range []struct{ zone, from, text, want string }{
		{"Europe/Paris", "2030-03-30 00:00", "02:30", "30 02:30 +01, 31 03:00 +02, 01 02:30 +02"},
		{"Europe/Paris", "2030-10-26 00:00", "02:30", "26 02:30 +02, 27 02:30 +02, 28 02:30 +01"},
		{"Europe/Paris", "2030-10-26 00:00", "02:00-02:45", "26 02:00 +02, 27 02:00 +02, 28 02:00 +01"},
		{"Europe/Paris", "2030-03-30 12:00", "*", "30 12:00 +01, 31 12:00 +02, 01 12:00 +02"},
		{"Europe/Paris", "2030-10-27 01:30", "@1h", "27 01:30 +02, 27 02:30 +02, 27 02:30 +01"},
		{"America/New_York", "2030-03-09 00:00", "02:30", "09 02:30 -05, 10 03:00 -04, 11 02:30 -04"},
		{"America/New_York", "2030-11-02 00:00", "01:30", "02 01:30 -04, 03 01:30 -04, 04 01:30 -05"},
		{"America/Sao_Paulo", "2017-10-14 00:00", "00:00", "14 00:00 -03, 15 01:00 -02, 16 00:00 -02"},
	} {
		assert.Equal(t, c.want, runs(t, c.text, at(t, c.zone, c.from), 3, "02 15:04 -07"), c)
	}
}

func TestAClockChangeNeitherRepeatsNorStallsRuns(t *testing.T) {
	for name, c := range map[string]struct{ text, last, now, want string }{
		"a step back does not repeat a window":   {"09:00", "01-02 09:00", "01-02 08:50", "01-03 09:00"},
		"a step back does not stall an interval": {"@10", "01-02 09:00", "01-02 03:00", "01-02 03:10"},
		"a run in the far future is forgotten":   {"09:00", "12-01 09:00", "01-02 08:00", "01-02 09:00"},
		"a step over a window catches up":        {"09:00", "01-01 09:00", "01-02 09:20", "01-02 09:20"},
		"a window long past is let go":           {"09:00", "01-01 09:00", "01-02 15:00", "01-03 09:00"},
		"missed intervals make one run":          {"@10", "01-01 09:00", "01-05 09:00", "01-05 09:00"},
	} {
		got, _ := parse(t, c.text).Next(at(t, "UTC", "2030-"+c.last), at(t, "UTC", "2030-"+c.now), 0)
		assert.Equal(t, at(t, "UTC", "2030-"+c.want), got, name)
	}
}

func TestALateRunDoesNotCostTheNextItsWindow(t *testing.T) {
	last := at(t, "UTC", "2030-01-01 09:00").Add(3 * time.Second)
	got, _ := parse(t, "09:00@1d").Next(last, last, 0)
	assert.Equal(t, at(t, "UTC", "2030-01-02 09:00"), got)
}

func FuzzSchedule(f *testing.F) {
	for text := range examples {
		f.Add(text, uint32(1901142000), uint64(0))
	}
	zone, err := time.LoadLocation("Europe/Paris")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, text string, seconds uint32, seed uint64) {
		s, err := Parse(text)
		if err != nil {
			require.True(t, s.Never())
			return
		}
		now := time.Unix(int64(seconds), 0).In(zone)
		first, due := s.Next(time.Time{}, now, seed)
		if !due {
			return
		}
		require.False(t, first.Before(now))
		if second, due := s.Next(first, first, seed); due {
			require.True(t, second.After(first), "it would run without pause at %s", first)
		}
	})
}
