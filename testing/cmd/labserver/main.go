// Command labserver is the lab's workload. It answers HTTP and UDP on one
// address with "NODE TOKEN": its host name and HOLDFAST_FENCING_TOKEN.
//
// With -records, POST /records appends the body as a line "BODY NODE TOKEN" and
// answers once that is on disk; GET /records returns the file. With -journal it
// appends "NANOSECONDS NODE TOKEN" every 10 ms, by CLOCK_BOOTTIME. With -count
// it prints 1, 2, 3... as often. With -announce it sends one datagram,
// "NODE TOKEN ADDRESS", as soon as it listens.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	tick          = 10 * time.Millisecond
	maxRecordSize = 4096
)

func main() {
	listen := flag.String("listen", ":8080", "`address` for HTTP and UDP; empty for none")
	records := flag.String("records", "", "`file` that keeps posted records")
	journal := flag.String("journal", "", "`file` that gets a line every 10 ms")
	count := flag.Bool("count", false, "print numbered lines")
	announce := flag.String("announce", "", "UDP `address` to tell that it listens")
	flag.Parse()

	identity := must(os.Hostname()) + " " + cmp.Or(os.Getenv("HOLDFAST_FENCING_TOKEN"), "0")
	http.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, identity) })
	if *records != "" {
		keepRecords(*records, identity)
	}
	if *listen != "" {
		var config net.ListenConfig
		stream := must(config.Listen(context.Background(), "tcp", *listen))
		datagrams := must(config.ListenPacket(context.Background(), "udp", *listen))
		go answerDatagrams(datagrams, identity)
		go func() { log.Fatal(http.Serve(stream, nil)) }()
		if *announce != "" {
			must(datagrams.WriteTo([]byte(identity+" "+*listen+"\n"), must(net.ResolveUDPAddr("udp", *announce))))
		}
	}
	if *journal != "" {
		go writeJournal(openForAppend(*journal), identity)
	}
	for line := 1; *count; line++ {
		must(fmt.Println(line))
		time.Sleep(tick)
	}
	for {
		_ = unix.Pause()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// openForAppend also makes the file's name last through a power loss.
func openForAppend(path string) *os.File {
	file := must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644))
	must(file, file.Sync())
	return file
}

func answerDatagrams(conn net.PacketConn, identity string) {
	for buffer := make([]byte, 64); ; {
		if _, sender, err := conn.ReadFrom(buffer); err == nil {
			_, _ = conn.WriteTo([]byte(identity+"\n"), sender)
		}
	}
}

func writeJournal(file *os.File, identity string) {
	for range time.Tick(tick) {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
		must(fmt.Fprintln(file, now.Nano(), identity))
	}
}

func keepRecords(path, identity string) {
	file := openForAppend(path)
	store := func(body io.Reader) error {
		record, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		if _, err = fmt.Fprintf(file, "%s %s\n", record, identity); err != nil {
			return err
		}
		return file.Sync()
	}
	http.HandleFunc("GET /records", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) })
	http.HandleFunc("POST /records", func(w http.ResponseWriter, r *http.Request) {
		if err := store(http.MaxBytesReader(w, r.Body, maxRecordSize)); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintln(w, identity)
	})
}
