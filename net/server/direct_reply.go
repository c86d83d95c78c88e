package server

import (
	"io"
	"net/http"
	"strconv"
	"time"
)

// A directReply is the [http.ResponseWriter] of a request that is served directly. It
// serves handlers that call WriteHeader, and that state the length of any body.
type directReply struct {
	conn  *conn
	conns *listener
	body  *directBody

	header   http.Header
	unsent   []byte
	headOnly bool
	last     bool // the connection ends with this reply

	date   []byte // the last field, and the empty line
	second int64  // that date stands for
}

func (w *directReply) begin(r *http.Request) {
	clear(w.header)
	w.headOnly, w.last = r.Method == http.MethodHead, r.Close
}

func (w *directReply) Header() http.Header { return w.header }

func (w *directReply) WriteHeader(status int) {
	w.last = w.last || w.header["Connection"] != nil || w.conns.draining.Load() || !w.body.skip()
	if w.last {
		w.header["Connection"] = closing
	}
	if status != http.StatusNoContent && status != http.StatusNotModified && w.header["Content-Length"] == nil {
		w.header["Content-Length"] = zeroLength
	}
	if now := time.Now(); now.Unix() != w.second {
		w.second, w.date = now.Unix(), now.UTC().AppendFormat(w.date[:0], "Date: "+http.TimeFormat+"\r\n\r\n")
	}
	head := strconv.AppendInt(append(w.unsent, "HTTP/1.1 "...), int64(status), 10)
	head = append(append(append(head, ' '), http.StatusText(status)...), "\r\n"...)
	for name, values := range w.header {
		for _, value := range values {
			head = appendField(head, name, value)
		}
	}
	head = append(head, w.date...)
	w.unsent = head
}

// appendField turns line breaks in the value into spaces, as net/http does.
func appendField(head []byte, name, value string) []byte {
	head = append(append(append(head, name...), ": "...), value...)
	for i := len(head) - len(value); i < len(head); i++ {
		if head[i] == '\r' || head[i] == '\n' {
			head[i] = ' '
		}
	}
	return append(head, "\r\n"...)
}

func (w *directReply) Write(p []byte) (int, error) {
	if !w.headOnly {
		w.unsent = append(w.unsent, p...)
	}
	return len(p), nil
}

// Flush and ReadFrom do for [conn.sendBlock] what those of net/http do.
func (w *directReply) Flush() {
	if len(w.unsent) == 0 {
		return
	}
	if _, err := w.conn.Write(w.unsent); err != nil {
		w.last = true
	}
	w.unsent = w.unsent[:0]
}

func (w *directReply) ReadFrom(r io.Reader) (int64, error) { return w.conn.ReadFrom(r) }

// finish sends the rest of the reply, and reports whether another may follow.
func (w *directReply) finish() bool {
	w.Flush()
	return !w.last
}
