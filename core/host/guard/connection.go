package guard

import (
	"encoding/json"
	"net"
	"strings"

	"golang.org/x/sys/unix"
)

// connection is the guard's end of one agent's.
type connection struct{ conn *net.UnixConn }

// message is a request, or with none the end of its connection.
type message struct {
	from    *connection
	request *request
}

func accept(listener *net.UnixListener, messages chan<- message) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		go (&connection{conn}).read(messages)
	}
}

func (c *connection) read(messages chan<- message) {
	defer c.close()
	for decoder := json.NewDecoder(c.conn); ; {
		var r request
		if err := decoder.Decode(&r); err != nil {
			messages <- message{from: c}
			return
		}
		messages <- message{from: c, request: &r}
	}
}

// answer never waits, so an agent that does not read cannot hold the guard up. A
// time limit would not do: it also runs out when the guard itself is held up.
func (c *connection) answer(r reply) {
	text, _ := json.Marshal(r)
	text = append(text, '\n')
	written := 0
	if raw, err := c.conn.SyscallConn(); err == nil {
		_ = raw.Write(func(fd uintptr) bool {
			written, _ = unix.Write(int(fd), text)
			return true
		})
	}
	if written != len(text) {
		c.close()
	}
}

func (c *connection) close() {
	if c != nil {
		_ = c.conn.Close()
	}
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }
