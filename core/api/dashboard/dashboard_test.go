package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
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

func TestNothingElseIsServed(t *testing.T) {
	for _, path := range []string{"/lib", "/lib/", "/../dashboard.go", "/package.json", "/missing.js"} {
		assert.Equal(t, http.StatusNotFound, get(t, path, "").Code, path)
	}
}
