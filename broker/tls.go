package broker

import (
	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/server/node"
)

// TLS names the PEM files, as "raftwood certs" makes them, that put TLS on all
// of a broker's ports. The zero value means no TLS.
type TLS struct {
	// Cert and Key are the broker's. They are read again when they change.
	Cert, Key string
	// CA holds the authorities that sign the certificates of brokers and
	// clients. A broker with a Raft port needs it: there TLS is always mutual.
	CA string
	// Mutual admits only the clients that show a certificate.
	Mutual bool
}

func (cfg Config) guard() node.Guard {
	login := cfg.Auth || cfg.AdminPassword != "" || cfg.OAuth.Issuer != "" || cfg.TLS.Mutual
	return node.Guard{TLS: certs.Config(cfg.TLS), Login: login, Tokens: cfg.OAuth.Issuer != "", Insecure: cfg.Insecure, Logger: cfg.Logger}
}

func (cfg ClusterConfig) guard() node.Guard {
	return Config{TLS: cfg.TLS, Auth: cfg.Auth, AdminPassword: cfg.AdminPassword, OAuth: cfg.OAuth, Insecure: cfg.Insecure, Logger: cfg.Logger}.guard()
}
