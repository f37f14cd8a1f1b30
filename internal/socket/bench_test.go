package socket

import (
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

// echoVariable makes the test binary echo on descriptor 3, through "net" or "sock".
const echoVariable = "SOCK_TEST_ECHO"

func TestMain(m *testing.M) {
	kind := os.Getenv(echoVariable)
	if kind == "" {
		os.Exit(m.Run())
	}
	file := os.NewFile(3, "socket")
	conn, err := net.FileConn(file)
	_ = file.Close()
	if err == nil && kind == "sock" {
		conn, err = Wrap(conn)
	}
	if err != nil {
		panic(err)
	}
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
}

// BenchmarkRoundTrip calls another process from a locked thread, as a cgo callback does.
func BenchmarkRoundTrip(b *testing.B) {
	for _, kinds := range [][2]string{{"net", "net"}, {"sock", "net"}, {"sock", "sock"}} {
		b.Run(kinds[0]+"-to-"+kinds[1], func(b *testing.B) {
			caller, accepted := plainPair(b)
			file, err := accepted.(*net.TCPConn).File()
			must(b, err)
			must(b, accepted.Close())
			server := exec.Command(os.Args[0])
			server.Env, server.ExtraFiles = append(os.Environ(), echoVariable+"="+kinds[1]), []*os.File{file}
			must(b, server.Start())
			must(b, file.Close())
			defer func() { must(b, server.Wait()) }()
			if kinds[0] == "sock" {
				caller, err = Wrap(caller)
				must(b, err)
			}
			defer caller.Close()
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for message := make([]byte, 100); b.Loop(); {
				_, written := caller.Write(message)
				if _, err := io.ReadFull(caller, message); err != nil || written != nil {
					b.Fatal(written, err)
				}
			}
		})
	}
}
