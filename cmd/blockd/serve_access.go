package main

import (
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/internal/app/daemon"
)

type accessFlags struct {
	Users       config.Path `placeholder:"FILE" help:"Users and their rights. Without it, whoever can connect may do anything."`
	TLSCert     config.Path `name:"tls-cert" placeholder:"FILE" help:"Certificate chain in PEM. With it, every port speaks TLS."`
	TLSKey      config.Path `name:"tls-key" placeholder:"FILE" help:"Private key of that certificate, in PEM."`
	TLSClientCA config.Path `name:"tls-client-ca" placeholder:"FILE" help:"Authorities whose client certificates name users."`
	TLSCA       config.Path `name:"tls-ca" placeholder:"FILE" help:"Authorities to trust for other nodes (default: the system's)."`
	AllowHost   []string    `placeholder:"NAME" help:"Host name, beside localhost, by which callers without a credential may come over loopback."`
	Insecure    bool        `help:"Listen beyond loopback even without authentication."`
}

func (f *accessFlags) read(in invocation) (a daemon.Access, err error) {
	switch {
	case (f.TLSCert == "") != (f.TLSKey == ""):
		return a, usageError("--tls-cert and --tls-key go together")
	case f.TLSClientCA != "" && (f.TLSCert == "" || f.Users == ""):
		return a, usageError("--tls-client-ca needs --tls-cert, --tls-key and --users")
	}
	f.TLSKey.WarnIfExposed(in.log)
	f.Users.WarnIfExposed(in.log)
	return daemon.Access{Users: string(f.Users), Cert: string(f.TLSCert), Key: string(f.TLSKey), ClientCA: string(f.TLSClientCA), Insecure: f.Insecure}, nil
}
