package guard

import (
	"encoding/json"
	"net"
	"strings"
	"time"
)

// answerTimeout keeps an agent that does not read from holding the guard up.
const answerTimeout = 10 * time.Millisecond

// connection is the guard's end of one agent's.
type connection struct{ conn net.Conn }

// message is a request, or with none the end of its connection.
type message struct {
	from    *connection
	request *request
}

func accept(listener net.Listener) <-chan message {
	messages := make(chan message)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go (&connection{conn}).read(messages)
		}
	}()
	return messages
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

func (c *connection) answer(r reply) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(answerTimeout))
	if err := json.NewEncoder(c.conn).Encode(r); err != nil {
		c.close()
	}
}

func (c *connection) close() {
	if c != nil {
		_ = c.conn.Close()
	}
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }
