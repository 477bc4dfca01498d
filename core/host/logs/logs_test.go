package logs

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func read(t *testing.T, dir string, lines int) (texts []string) {
	require.NoError(t, Read(t.Context(), dir, Options{Lines: lines}, func(line Line) error {
		texts = append(texts, line.Resource+" "+line.Text)
		return nil
	}))
	return texts
}

func write(t *testing.T, dir, name, text string) {
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func TestReadGivesTheLastLinesOfEachResource(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "app#1.log", "one\ntwo\r\nunfinished")
	write(t, dir, "app#2.log", "\x00\x00after a hole \xff\n")
	write(t, dir, "app#2.pid", "7\n")
	require.NoError(t, os.Mkdir(filepath.Join(dir, "folder.log"), 0o700))
	require.Equal(t, []string{"app#1 two", "app#1 unfinished", "app#2 after a hole ?"}, read(t, dir, 2))
	require.Empty(t, read(t, dir, 0))
	require.Empty(t, read(t, dir, -1))
	require.Empty(t, read(t, filepath.Join(dir, "missing"), 2))
}

func TestReadBoundsLinesAndHowFarItLooksBack(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.log", "too early\n"+strings.Repeat("x", window)+"\nlast\n")
	require.Equal(t, []string{"a " + strings.Repeat("x", maxLine), "a last"}, read(t, dir, 10))
}

func TestReadSurvivesALogThatIsRemovedMeanwhile(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.log", "one\n")
	write(t, dir, "b.log", "two\n")
	require.NoError(t, Read(t.Context(), dir, Options{Lines: 1}, func(Line) error { return os.RemoveAll(dir) }))
}

func TestFollowWaitsForWholeLinesAndFindsTruncatedAndNewLogs(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "a.log", "old\nfirst\nsec")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	next := []func(){
		func() { write(t, dir, "a.log", "old\nfirst\nsecond\n") },
		func() { write(t, dir, "a.log", "third\n") },
		func() { write(t, dir, "b.log", "fourth\nfifth\n") },
		func() {},
		cancel,
	}
	var texts []string
	require.ErrorIs(t, Read(ctx, dir, Options{Lines: 1, Follow: true}, func(line Line) error {
		next[len(texts)]()
		texts = append(texts, line.Text)
		return nil
	}), context.Canceled)
	require.Equal(t, []string{"first", "second", "third", "fourth", "fifth"}, texts)
}

func TestSpoolDropsAndCountsWhatNobodyReads(t *testing.T) {
	out, in := io.Pipe()
	defer out.Close()
	spool := NewSpool(in)
	const written = 2 * spoolLines
	for i := range written {
		fmt.Fprintln(spool, i)
	}
	kept, lines := 0, bufio.NewScanner(out)
	for lines.Scan() && !strings.Contains(lines.Text(), "dropped") {
		kept++
	}
	require.GreaterOrEqual(t, kept, spoolLines)
	require.Equal(t, fmt.Sprint(written-kept, " log lines were dropped, as they were not being read"), lines.Text())
}

func TestFlushWaitsForWhatWasWritten(t *testing.T) {
	var out strings.Builder
	spool := NewSpool(&out)
	fmt.Fprint(spool, "one ")
	fmt.Fprint(spool, "two")
	spool.Flush()
	require.Equal(t, "one two", out.String())
}

func FuzzLinesAreShortTextWhateverALogHolds(f *testing.F) {
	f.Add("\x00\x00one\r\ncaf\xe9\nunfinished", uint8(1), true)
	f.Fuzz(func(t *testing.T, text string, offset uint8, last bool) {
		dir := t.TempDir()
		write(t, dir, "log", text)
		lines, end, err := readFrom(filepath.Join(dir, "log"), int64(offset), last)
		require.NoError(t, err)
		require.LessOrEqual(t, end, int64(len(text)))
		for _, line := range lines {
			require.True(t, utf8.ValidString(line) && len(line) <= maxLine && !strings.Contains(line, "\n"), "%q", line)
		}
	})
}
