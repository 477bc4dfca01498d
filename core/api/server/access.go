package server

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/client"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// The limits on each user but root, who can always connect.
const (
	maxConnections = 64
	maxCalls       = 64
)

// The least roles. A call or a verb that is not listed needs root.
var (
	callRoles = map[string]access.Role{
		agentv1.AgentService_Status_FullMethodName:      access.Reader,
		agentv1.AgentService_Explain_FullMethodName:     access.Reader,
		agentv1.AgentService_Simulate_FullMethodName:    access.Reader,
		agentv1.AgentService_Events_FullMethodName:      access.Reader,
		agentv1.AgentService_ListNodes_FullMethodName:   access.Reader,
		agentv1.AgentService_ListDrivers_FullMethodName: access.Reader,
		agentv1.AgentService_ShowDriver_FullMethodName:  access.Reader,
		agentv1.AgentService_GetSchedule_FullMethodName: access.Reader,
		agentv1.AgentService_GetHistory_FullMethodName:  access.Operator,
		agentv1.AgentService_Doctor_FullMethodName:      access.Operator,
		agentv1.AgentService_Logs_FullMethodName:        access.Operator,
		agentv1.AgentService_GetConfig_FullMethodName:   access.Operator,
		agentv1.AgentService_Apply_FullMethodName:       access.Operator,
		agentv1.AgentService_Act_FullMethodName:         access.Operator,
		agentv1.AgentService_ActOnNode_FullMethodName:   access.Operator,
	}
	operatorVerbs = map[agentv1.Verb]bool{
		agentv1.Verb_VERB_START: true, agentv1.Verb_VERB_STOP: true, agentv1.Verb_VERB_RESTART: true,
		agentv1.Verb_VERB_SWITCH: true, agentv1.Verb_VERB_GIVEBACK: true, agentv1.Verb_VERB_FREEZE: true,
		agentv1.Verb_VERB_THAW: true, agentv1.Verb_VERB_CLEAR: true, agentv1.Verb_VERB_ABORT: true,
	}
	operatorNodeVerbs = map[agentv1.NodeVerb]bool{
		agentv1.NodeVerb_NODE_VERB_FREEZE: true, agentv1.NodeVerb_NODE_VERB_THAW: true, agentv1.NodeVerb_NODE_VERB_DRAIN: true,
	}
)

// gate has the options by which a server knows its callers and holds them to their roles.
func gate(groups access.Groups) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(&peerCredentials{TransportCredentials: insecure.NewCredentials(), groups: groups, open: map[uint32]int{}}),
		grpc.MaxConcurrentStreams(maxCalls),
		// A tap refuses a call before its request is read.
		grpc.InTapHandle(func(ctx context.Context, call *tap.Info) (context.Context, error) {
			role, listed := callRoles[call.FullMethodName]
			if !listed {
				role = access.Root
			}
			return ctx, permit(ctx, role, "this command")
		}),
	}
}

func permit(ctx context.Context, role access.Role, what string) error {
	if err := callerOf(ctx).Check(access.Need{Role: role, For: what}); err != nil {
		return status.Error(codes.PermissionDenied, err.Error())
	}
	return nil
}

func permitAct(ctx context.Context, request *agentv1.ActRequest) error {
	switch {
	case !operatorVerbs[request.GetVerb()]:
		return permit(ctx, access.Root, "this command")
	case request.GetAssumeStopped():
		return permit(ctx, access.Root, "--assume-stopped")
	case request.GetAcceptDataLoss():
		return permit(ctx, access.Root, "--accept-data-loss")
	case request.GetAdopt():
		return permit(ctx, access.Root, "--adopt")
	}
	return nil
}

func permitActOnNode(ctx context.Context, request *agentv1.ActOnNodeRequest) error {
	if operatorNodeVerbs[request.GetVerb()] {
		return nil
	}
	return permit(ctx, access.Root, "this command")
}

func (a *api) permitApply(ctx context.Context, s admission.Stored, request *agentv1.ApplyRequest) error {
	if request.GetAdopt() {
		return permit(ctx, access.Root, "--adopt")
	}
	return a.permitFiles(ctx, s, request.GetFiles())
}

func (a *api) permitSimulate(ctx context.Context, s admission.Stored, request *agentv1.SimulateRequest) error {
	if !request.GetSave() && len(request.GetApply()) == 0 {
		return nil
	}
	if err := permit(ctx, access.Operator, "a simulation that reads service files"); err != nil {
		return err
	}
	return a.permitFiles(ctx, s, request.GetApply())
}

// permitFiles comes before any driver sees the files, even in a dry run.
func (a *api) permitFiles(ctx context.Context, s admission.Stored, files []*agentv1.File) error {
	if callerOf(ctx).Role == access.Root {
		return nil
	}
	manifests := a.Drivers.Manifests()
	for _, file := range files {
		path, err := admission.PathOf(file)
		if err != nil {
			return err
		}
		need := access.Need{Role: access.Root, For: "changing cluster.conf"}
		if service := s.Service(path); service != nil && service.File != nil {
			need = access.ToReplace(ctx, service.File, string(file.GetText()), s.Facts(), manifests)
		} else if path != "" {
			need.For = "a new service"
		}
		if err := permit(ctx, need.Role, file.GetName()+": "+need.For); err != nil {
			return err
		}
	}
	return nil
}

// openToGroups lets everyone reach the socket, once there is a role to be had.
// Nobody can list the directory, and its other files keep their own modes.
func openToGroups(stateDir string, groups access.Groups) error {
	if !groups.Exist() {
		return nil
	}
	dir, err := os.Stat(stateDir)
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(stateDir, dir.Mode()|0o011), os.Chmod(filepath.Join(stateDir, client.SocketName), 0o666))
}

type callerInfo struct{ access.Caller }

func (callerInfo) AuthType() string { return "SO_PEERCRED" }

func callerOf(ctx context.Context) access.Caller {
	caller, _ := peer.FromContext(ctx)
	return caller.AuthInfo.(callerInfo).Caller
}

func callerName(ctx context.Context) string { return callerOf(ctx).Name }

// peerCredentials has the kernel say who is calling.
type peerCredentials struct {
	credentials.TransportCredentials
	groups access.Groups

	mu sync.Mutex
	// open counts the connections of each user.
	open map[uint32]int
}

func (p *peerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	var process *unix.Ucred
	var gids []uint32
	var credErr, groupsErr error
	err = raw.Control(func(fd uintptr) {
		process, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		gids, groupsErr = peerGroups(fd)
	})
	if err = errors.Join(err, credErr, groupsErr); err != nil {
		return nil, nil, err
	}
	caller := p.groups.Identify(process.Uid, append(gids, process.Gid))
	conn = countedConn{conn, sync.OnceFunc(func() { p.count(process.Uid, -1) })}
	if p.count(process.Uid, 1) > maxConnections && caller.Role != access.Root {
		return nil, nil, errors.Join(errors.New(caller.Name+" has too many connections"), conn.Close())
	}
	return conn, callerInfo{caller}, nil
}

func (p *peerCredentials) count(uid uint32, change int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open[uid] += change
	return p.open[uid]
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// peerGroups are the supplementary groups with which the caller connected.
func peerGroups(fd uintptr) ([]uint32, error) {
	const gidSize = 4
	for size := uint32(64 * gidSize); ; {
		gids := make([]uint32, size/gidSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&gids[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return gids[:size/gidSize], nil
		case unix.ERANGE: // size is now what it takes
		default:
			return nil, errno
		}
	}
}
