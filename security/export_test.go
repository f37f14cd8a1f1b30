package security

import (
	"crypto/tls"
	"time"
)

// Follow returns a function that gives the files' certificate as of a time.
func Follow(certFile, keyFile string) func(time.Time) (*tls.Certificate, error) {
	return (&keyPair{certFile: certFile, keyFile: keyFile}).current
}
