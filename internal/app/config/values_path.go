package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/blockd/blockd"
)

// A Path names a file, or is empty if its flag was not given. Giving an empty one,
// as an unset shell variable does, is an error and so cannot turn protection off.
type Path string

// UnmarshalText refuses an empty name.
func (p *Path) UnmarshalText(text []byte) error {
	*p = Path(text)
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("the file's name is empty")
	}
	return nil
}

// WarnIfExposed logs a secret file that users other than its owner can read.
func (p Path) WarnIfExposed(log *slog.Logger) {
	if info, err := os.Stat(string(p)); err == nil && info.Mode().IsRegular() && info.Mode()&0o044 != 0 {
		log.Warn("other users can read a secret file: chmod 600 it", "file", string(p), "mode", info.Mode().Perm())
	}
}

const maxSecretSize = 64 << 10

var byteOrderMark = []byte("\ufeff")

func (p Path) read(log *slog.Logger) ([]byte, error) {
	f, err := os.Open(string(p))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxSecretSize+1))
	if len(content) > maxSecretSize {
		return nil, fmt.Errorf("%s is larger than 64 KiB", p)
	}
	p.WarnIfExposed(log)
	return content, err
}

// Secret returns the file's content, less what an editor adds unasked: a byte
// order mark, and the end of the last line. Without a file it returns nil.
func (p Path) Secret(log *slog.Logger) ([]byte, error) {
	if p == "" {
		return nil, nil
	}
	content, err := p.read(log)
	if err != nil {
		return nil, err
	}
	secret := bytes.TrimRight(bytes.TrimPrefix(content, byteOrderMark), "\r\n")
	switch {
	case len(bytes.TrimSpace(secret)) == 0:
		return nil, fmt.Errorf("%s is empty", p)
	case bytes.IndexByte(secret, 0) >= 0:
		return nil, fmt.Errorf("%s is not text in UTF-8", p)
	}
	return secret, nil
}

// Key returns the store's key that the file holds, raw or in hex, or nil without a file.
func (p Path) Key(log *slog.Logger) ([]byte, error) {
	if p == "" {
		return nil, nil
	}
	content, err := p.read(log)
	if err != nil || len(content) == blockd.KeySize {
		return content, err
	}
	digits := bytes.Join(bytes.Fields(bytes.TrimPrefix(content, byteOrderMark)), nil)
	key, err := hex.DecodeString(string(digits))
	if err != nil || len(key) != blockd.KeySize {
		return nil, fmt.Errorf("%s has %d bytes, which are neither 64 hex digits nor 32 raw bytes", p, len(content))
	}
	return key, nil
}

// ReadAuthorities returns the certificates in a PEM file.
func ReadAuthorities(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	found := pool.AppendCertsFromPEM(bytes.TrimPrefix(text, byteOrderMark))
	if !found {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return pool, nil
}

// ClientTLS returns the settings for calling out, or nil if no file is named.
func ClientTLS(authorities, cert, key Path, log *slog.Logger) (c *tls.Config, err error) {
	if authorities+cert+key == "" {
		return nil, nil
	}
	if (cert == "") != (key == "") {
		return nil, errors.New("a certificate and its key go together")
	}
	c = new(tls.Config)
	if authorities != "" {
		if c.RootCAs, err = ReadAuthorities(string(authorities)); err != nil {
			return nil, err
		}
	}
	if cert != "" {
		key.WarnIfExposed(log)
		pair, err := tls.LoadX509KeyPair(string(cert), string(key))
		if err != nil {
			return nil, err
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}
