package dashboard

import (
	"bytes"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func get(t *testing.T, path, tag string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", tag)
	Handler().ServeHTTP(answer, request)
	return answer
}

func TestEveryFileIsServedWithItsTypeAndThePolicy(t *testing.T) {
	require.NoError(t, fs.WalkDir(files, "static", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := strings.TrimPrefix(name, "static")
		answer := get(t, path, "")
		assert.Equal(t, http.StatusOK, answer.Code, path)
		assert.NotEmpty(t, answer.Header().Get("Content-Type"), path)
		assert.Contains(t, answer.Header().Get("Content-Security-Policy"), "default-src 'none'", path)
		assert.Equal(t, http.StatusNotModified, get(t, path, answer.Header().Get("ETag")).Code, path)
		return nil
	}))
	assert.Contains(t, get(t, "/", "").Body.String(), "<!doctype html>")
}

// The type checker holds the scripts to documents.d.ts, and this holds that to the documents.
func TestThePagesReadOnlyFieldsThatTheDocumentsHave(t *testing.T) {
	samples, err := filepath.Glob("../report/testdata/*.json")
	require.NoError(t, err)
	var documents []byte
	for _, sample := range samples {
		text, err := os.ReadFile(sample)
		require.NoError(t, err)
		documents = append(documents, text...)
	}
	declarations, err := os.ReadFile("documents.d.ts")
	require.NoError(t, err)
	namespace, _, _ := strings.Cut(string(declarations), "\n}\n")
	fields := regexp.MustCompile(`(\w+)\??: `).FindAllStringSubmatch(namespace, -1)
	require.NotEmpty(t, fields)
	for _, field := range fields {
		assert.True(t, bytes.Contains(documents, []byte(`"`+field[1]+`":`)), field[1])
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, path := range []string{"/lib", "/lib/", "/../dashboard.go", "/package.json", "/missing.js"} {
		assert.Equal(t, http.StatusNotFound, get(t, path, "").Code, path)
	}
}
