package outlet

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestAWriteToAFullSocketNoticesASlowReader(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	blocktest.Must(t, err)
	defer l.Close()
	sockopt.TuneListener(l)
	far, err := net.Dial("tcp", l.Addr().String())
	blocktest.Must(t, err)
	defer far.Close()
	blocktest.Must(t, far.(*net.TCPConn).SetReadBuffer(128<<10))
	near, err := l.Accept()
	blocktest.Must(t, err)
	defer near.Close()

	data := make([]byte, 1<<20)
	for n := 1; n > 0; { // until the socket is full
		blocktest.Must(t, near.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, _ = near.Write(data)
	}
	// Within a stall timeout, this frees too little for the kernel to wake the writer.
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for err := error(nil); err == nil; time.Sleep(100 * time.Millisecond) {
			_, err = io.CopyN(io.Discard, far, 64<<10)
		}
	}()
	c := New(near, time.Second, nil)
	if n, err := c.Write(data); err != nil {
		t.Errorf("cut off after %d bytes: %v", n, err)
	}
	far.Close()
	<-stopped
}
