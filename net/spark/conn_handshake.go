package spark

import (
	"errors"
	"time"

	"github.com/blockd/blockd/net/spark/internal/protocol"
)

// A denial is a handshake that failed.
type denial struct{ error }

func (c *conn) shakeHands(f *protocol.Frame) error {
	reply, err := c.auth.Step(f.Body)
	if err != nil {
		_ = c.out.put(f.AppendFailure(nil, err.Error())) // the connection ends either way
		return denial{err}
	}
	if err := c.out.put(f.AppendResponse(nil, reply)); err != nil {
		return err
	}
	if c.auth.Keys != nil {
		if err := c.encrypt(); err != nil {
			return err
		}
	}
	c.trusted = c.auth.Done
	return nil
}

// encrypt waits for the client's next bytes, which show how it encrypts.
//
// The handshake's own deadline does not apply: the client has proved itself,
// and Spark may open a connection before it has anything to ask.
func (c *conn) encrypt() error {
	if c.in.Buffered() > 0 {
		return denial{errors.New("the client went on before the AES handshake was answered")}
	}
	c.trusted, c.begun = true, time.Time{}
	first, err := c.in.Peek(protocol.LengthSize) // sends the answer, still in the clear
	if err != nil {
		return err
	}
	c.decipher, c.out.cipher, err = c.auth.Keys.Streams([protocol.LengthSize]byte(first))
	if err != nil {
		return denial{err}
	}
	c.out.direct = nil
	read, err := c.in.Peek(c.in.Buffered())
	c.decipher.XORKeyStream(read, read)
	return err
}
