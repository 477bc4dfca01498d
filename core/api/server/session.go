package server

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A browser keeps its token in a cookie that scripts cannot read, encrypted with a key that only the page has.
// Other sites cannot send the key, and other ports of the host, which get the cookie too, cannot open it.
// The node needs to remember nothing, so a session outlasts a restart and follows a floating address.
const (
	sessionPath = urlPrefix + "session"
	keyHeader   = "X-Holdfast-Key"
	// maxSessions is how many of one token's a node keeps track of.
	maxSessions = 1024
)

var errSignedOut = unauthenticated("you are not signed in")

// session lets a sign-out end the browser's open calls, and refuse a copy of its cookie.
type session struct {
	valid context.Context
	end   context.CancelCauseFunc
}

// sessionCookie is named after the port, as a browser keeps one jar for all ports of a host.
func sessionCookie(r *http.Request, value string) *http.Cookie {
	_, port, _ := net.SplitHostPort(r.Host) // none for 443
	return &http.Cookie{
		Name: "__Host-holdfast" + port, Value: value, Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	}
}

func cookieCipher(key string) (cipher.AEAD, error) {
	sum := sha256.Sum256([]byte(key))
	block, err := aes.NewCipher(sum[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (f *front) signIn(w http.ResponseWriter, r *http.Request) {
	var form struct {
		Token string `json:"token"`
	}
	if err := http.NewCrossOriginProtection().Check(r); err != nil {
		writeError(w, status.Error(codes.PermissionDenied, "another site cannot sign you in"))
		return
	}
	if json.NewDecoder(r.Body).Decode(&form) != nil {
		writeError(w, status.Error(codes.InvalidArgument, `the body must be {"token": "TOKEN"}`))
		return
	}
	h, err := f.holderOf(r.Context(), form.Token)
	if err != nil {
		writeError(w, err)
		return
	}
	key := rand.Text()
	box, err := cookieCipher(key)
	if err != nil {
		writeError(w, err)
		return
	}
	http.SetCookie(w, sessionCookie(r, base64.RawURLEncoding.EncodeToString(box.Seal(nil, nil, []byte(form.Token), nil))))
	f.writeCaller(w, r, h.caller, key)
}

func tokenInCookie(r *http.Request) (string, error) {
	cookie, err := r.Cookie(sessionCookie(r, "").Name)
	if err != nil {
		return "", err
	}
	sealed, err := base64.RawURLEncoding.DecodeString(cookie.Value)
	if err != nil {
		return "", err
	}
	box, err := cookieCipher(r.Header.Get(keyHeader))
	if err != nil {
		return "", err
	}
	token, err := box.Open(nil, nil, sealed, nil)
	return string(token), err
}

// resume finds the caller and the session of a browser that has signed in.
func (f *front) resume(r *http.Request) (caller, *session, error) {
	token, err := tokenInCookie(r)
	if err != nil {
		return caller{}, nil, errSignedOut
	}
	h, err := f.holderOf(r.Context(), token)
	if err != nil {
		return caller{}, nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	key := r.Header.Get(keyHeader)
	if h.sessions[key] == nil {
		if len(h.sessions) >= maxSessions {
			for s := range maps.Values(h.sessions) {
				s.end(status.Error(codes.Unavailable, "the token has too many sessions; connect again"))
			}
			clear(h.sessions)
		}
		h.sessions[key] = &session{}
		h.sessions[key].valid, h.sessions[key].end = context.WithCancelCause(h.valid)
	}
	from, s := h.caller, h.sessions[key]
	from.valid = s.valid
	return from, s, context.Cause(s.valid)
}

func (f *front) showSession(w http.ResponseWriter, r *http.Request) {
	if from, err := f.identify(r); err != nil {
		writeError(w, err)
	} else {
		f.writeCaller(w, r, from, "")
	}
}

func (f *front) writeCaller(w http.ResponseWriter, r *http.Request, from caller, key string) {
	described, err := f.api.describeCaller(r.Context(), from)
	if err != nil {
		writeError(w, errEnding)
		return
	}
	described.Key = key
	writeJSON(w, http.StatusOK, described)
}

func (f *front) signOut(w http.ResponseWriter, r *http.Request) {
	if _, s, err := f.resume(r); err == nil {
		s.end(errSignedOut)
	}
	cookie := sessionCookie(r, "")
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	writeJSON(w, http.StatusOK, struct{}{})
}
