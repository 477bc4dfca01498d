package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/genproto/googleapis/api/httpbody"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// keepAliveInterval is the longest that a stream of JSON stays silent, so that its reader can tell that the node lives.
const keepAliveInterval = 5 * time.Second

// method is one call of a registered service.
type method struct {
	// fullName is gRPC's, and name the one in URLs.
	fullName, name string
	// serve runs the call's handler behind the gate.
	serve func(*jsonStream) error
}

// methodList collects the calls that are registered with it.
type methodList struct {
	api     *api
	methods []method
}

func (a *api) methods() []method {
	list := &methodList{api: a}
	a.register(list)
	return list.methods
}

func (l *methodList) RegisterService(service *grpc.ServiceDesc, implementation any) {
	add := func(name string, serve func(*jsonStream) error) {
		l.methods = append(l.methods, method{fullName: "/" + service.ServiceName + "/" + name, name: urlName(name), serve: serve})
	}
	for _, unary := range service.Methods {
		add(unary.MethodName, func(stream *jsonStream) error {
			response, err := unary.Handler(implementation, stream.ctx, stream.RecvMsg, gateUnary)
			if err != nil {
				return err
			}
			return stream.SendMsg(response)
		})
	}
	for _, streaming := range service.Streams {
		add(streaming.StreamName, func(stream *jsonStream) error {
			return l.api.endWithServer(implementation, gatedStream{stream}, nil, streaming.Handler)
		})
	}
}

// urlName turns ActOnNode into act-on-node, and ListNodes into nodes.
func urlName(rpc string) string {
	var name strings.Builder
	for i, r := range rpc {
		if unicode.IsUpper(r) && i > 0 {
			name.WriteByte('-')
		}
		name.WriteRune(unicode.ToLower(r))
	}
	return strings.TrimPrefix(strings.TrimPrefix(name.String(), "get-"), "list-")
}

// gateway serves every gRPC call as JSON too. Its routes come from the services' descriptions.
type gateway struct {
	*runtime.ServeMux
	// fullNames are by the names in URLs.
	fullNames map[string]string
	// decoding is as in serialCodec.
	decoding sync.Mutex
}

func newGateway(a *api) (*gateway, error) {
	g := &gateway{fullNames: map[string]string{}, ServeMux: runtime.NewServeMux(
		runtime.WithDisablePathLengthFallback(),
		runtime.WithRoutingErrorHandler(
			func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, _ int) {
				w.Header().Set("Allow", http.MethodPost)
				writeJSON(w, http.StatusMethodNotAllowed, failureOf(status.New(codes.InvalidArgument, "make this call with POST")))
			}),
	)}
	for _, m := range a.methods() {
		if other := g.fullNames[m.name]; other != "" {
			return nil, errors.New(other + " and " + m.fullName + " have one URL")
		}
		g.fullNames[m.name] = m.fullName
		serve := func(w http.ResponseWriter, r *http.Request, _ map[string]string) { g.serve(w, r, m) }
		err := g.HandlePath(http.MethodPost, urlPrefix+m.name, serve)
		if err == nil && access.CallOf(m.fullName).ReadOnly {
			err = g.HandlePath(http.MethodGet, urlPrefix+m.name, serve)
		}
		if err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *gateway) serve(w http.ResponseWriter, r *http.Request, m method) {
	body, err := io.ReadAll(r.Body)
	if tooLarge, is := errors.AsType[*http.MaxBytesError](err); is {
		writeJSON(w, http.StatusRequestEntityTooLarge, failureOf(status.Newf(codes.ResourceExhausted,
			"the request is larger than the %d MiB that your role may send; give fewer files or names at once", tooLarge.Limit>>20)))
		return
	} else if err != nil {
		writeError(w, err)
		return
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // or HTTP/1 would end a stream at the body's deadline
	ctx, cancel := context.WithCancel(r.Context())
	stream := &jsonStream{ctx: ctx, lines: make(chan []byte), decode: func(request proto.Message) error { return g.decode(r, body, request) }}
	outcome := io.EOF
	go func() {
		defer close(stream.lines)
		if err := m.serve(stream); err != nil {
			outcome = refusalOf(err).Err() // which wraps no EOF that could pass for success
		}
	}()
	defer func() { // the call counts towards its quota until its handler has ended
		cancel()
		for open := true; open; {
			_, open = <-stream.lines
		}
	}()
	// Until the first answer, the HTTP status may yet have to tell of a failure.
	var silence <-chan time.Time
	next := func() (proto.Message, error) {
		defer func() { silence = time.After(keepAliveInterval) }()
		select {
		case line, open := <-stream.lines:
			if !open {
				return nil, outcome
			}
			return &httpbody.HttpBody{Data: line}, nil
		case <-silence:
			return &httpbody.HttpBody{}, nil
		}
	}
	runtime.ForwardResponseStream(runtime.NewServerMetadataContext(ctx, runtime.ServerMetadata{}), g.ServeMux, &runtime.JSONPb{}, w, r, next)
}

// decode refuses fields that the request does not have, lest a slip in `dry_run` apply the files.
func (g *gateway) decode(r *http.Request, body []byte, request proto.Message) error {
	if callerOf(r.Context()).Role != access.Root {
		g.decoding.Lock()
		defer g.decoding.Unlock()
	}
	if len(bytes.TrimSpace(body)) > 0 {
		if err := protojson.Unmarshal(body, request); err != nil {
			return status.Errorf(codes.InvalidArgument, "the body is not a %s in JSON: %s", request.ProtoReflect().Descriptor().Name(),
				withoutValue(err))
		}
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	for path := range query {
		if !hasField(request.ProtoReflect().Descriptor(), path) {
			return status.Errorf(codes.InvalidArgument, "%s has no field %.100q", request.ProtoReflect().Descriptor().Name(), path)
		}
	}
	if err == nil {
		err = runtime.PopulateQueryParameters(request, query, utilities.NewDoubleArray(nil))
	}
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "the query: %.200s", err)
	}
	return nil
}

// withoutValue keeps the place of a fault, and drops the value there, which may be a secret.
func withoutValue(err error) string {
	parts := strings.SplitN(strings.TrimLeftFunc(strings.TrimPrefix(err.Error(), "proto:"), unicode.IsSpace), ": ", 3)
	if len(parts) > 1 && strings.HasPrefix(parts[0], "syntax error") {
		return parts[0]
	}
	return cluster.Shorten(strings.Join(parts[:min(2, len(parts))], ": "))
}

func hasField(message protoreflect.MessageDescriptor, path string) bool {
	for name := range strings.SplitSeq(path, ".") {
		if message == nil {
			return false
		}
		field := message.Fields().ByTextName(name)
		if field == nil {
			field = message.Fields().ByJSONName(name)
		}
		if field == nil {
			return false
		}
		message = field.Message()
	}
	return true
}

// jsonStream is a call as its handler sees it. Handlers use none of the other methods of a stream.
type jsonStream struct {
	grpc.ServerStream
	ctx    context.Context
	decode func(proto.Message) error
	lines  chan []byte
}

func (s *jsonStream) Context() context.Context  { return s.ctx }
func (s *jsonStream) RecvMsg(request any) error { return s.decode(request.(proto.Message)) }

func (s *jsonStream) SendMsg(response any) error {
	line, err := render(response.(proto.Message))
	if err != nil {
		return err
	}
	select {
	case s.lines <- line:
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

// render gives a response's documents as they are, one a line. One that says more is an object, with its document as JSON.
func render(response proto.Message) ([]byte, error) {
	if many, ok := response.(interface{ GetDocuments() [][]byte }); ok {
		return bytes.Join(many.GetDocuments(), []byte("\n")), nil
	}
	var document []byte
	if one, ok := response.(interface{ GetDocument() []byte }); ok {
		document = one.GetDocument()
	}
	message, alone := response.ProtoReflect(), len(document) > 0
	for i, fields := 0, message.Descriptor().Fields(); i < fields.Len(); i++ {
		if field := fields.Get(i); field.Name() != "document" && (field.IsList() || message.Has(field)) {
			alone = false
		}
	}
	if alone {
		return document, nil
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(response)
	var object map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(text, &object)
	}
	if delete(object, "document"); err == nil && len(document) > 0 {
		object["document"] = document
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

// refusalOf takes a handler's plain error for the cluster's refusal, which is no fault of the server.
func refusalOf(err error) *status.Status {
	if refusal := status.Convert(err); refusal.Code() != codes.Unknown {
		return refusal
	}
	return status.New(codes.FailedPrecondition, strings.ToValidUTF8(err.Error(), "?"))
}

// failure is the body of an error, as the gateway's library writes it in a stream.
type failure struct {
	Error struct {
		Code    uint32 `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

func failureOf(refusal *status.Status) (f failure) {
	f.Error.Code, f.Error.Message = uint32(refusal.Code()), refusal.Message()
	return f
}

func writeError(w http.ResponseWriter, err error) {
	refusal := refusalOf(err)
	if refusal.Code() == codes.Unauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, runtime.HTTPStatusFromCode(refusal.Code()), failureOf(refusal))
}

func writeJSON[D any](w http.ResponseWriter, code int, document D) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(document) // the caller may have gone
}
