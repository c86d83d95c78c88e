// Package certtest makes certificates for tests and benchmarks.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A Pair is a certificate and its key, in PEM.
type Pair struct{ Cert, Key []byte }

// An Authority issues certificates.
type Authority struct {
	Cert []byte // in PEM
	Pool *x509.CertPool

	parsed *x509.Certificate
	key    *ecdsa.PrivateKey
}

// New returns a fresh authority.
func New() *Authority {
	a := &Authority{Pool: x509.NewCertPool()}
	root := template("blockd test authority " + rand.Text())
	root.IsCA, root.BasicConstraintsValid, root.KeyUsage = true, true, x509.KeyUsageCertSign
	a.key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der := must(x509.CreateCertificate(rand.Reader, root, root, a.key.Public(), a.key))
	a.Cert, a.parsed = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), must(x509.ParseCertificate(der))
	a.Pool.AddCert(a.parsed)
	return a
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
}

// Issue returns a certificate for a user's name, which is also good for serving 127.0.0.1.
func (a *Authority) Issue(name string) Pair {
	leaf, key := template(name), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	leaf.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	return Pair{
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, leaf, a.parsed, key.Public(), a.key))}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

// Config returns settings for either end: they trust the authority, and show a new
// certificate for the name unless that is empty.
func (a *Authority) Config(name string) *tls.Config {
	c := &tls.Config{RootCAs: a.Pool, ClientCAs: a.Pool, ClientAuth: tls.VerifyClientCertIfGiven}
	if name != "" {
		pair := a.Issue(name)
		c.Certificates = []tls.Certificate{must(tls.X509KeyPair(pair.Cert, pair.Key))}
	}
	return c
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
