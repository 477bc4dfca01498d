package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSinceIsADurationOrATime(t *testing.T) {
	now := time.Date(2026, 3, 2, 3, 30, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "2026-03-02 02:00:00", "2d": "2026-02-28 03:30:00", "03:00": "2026-03-02 03:00:00", "23:15:10": "2026-03-01 23:15:10",
		"2026-01-05": "2026-01-05 00:00:00", "2026-01-05 10:20": "2026-01-05 10:20:00", "2026-01-05 10:20:30.250": "2026-01-05 10:20:30",
		"2026-01-05T10:20:30Z": "2026-01-05 11:20:30",
	} {
		since, err := parseSince(text, now)
		require.NoError(t, err, text)
		assert.Equal(t, want, since.In(now.Location()).Format(time.DateTime), text)
	}
	for _, text := range []string{"-5m", "25:00", "2026-02-30", "soon"} {
		_, err := parseSince(text, now)
		assert.ErrorContains(t, err, "--since takes", text)
	}
}
