package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/transport/link"
)

const (
	// namePrefix contains "rpc_meta", so the service refuses to change such a key.
	namePrefix = "mooncake/rpc_meta/"
	// nameTimeout bounds a request to the service, and the probe of a name's last owner.
	nameTimeout = 3 * time.Second
	maxRecord   = 4 << 10
)

var errNoName = errors.New("the metadata service has no such name; give the peer's local_hostname exactly, once it is initialized")

// record is what the metadata service holds under a name.
type record struct {
	Address string `json:"address"`
	// Engine tells the owner from whoever has its port after a crash.
	Engine uint64 `json:"engine,string"`
}

func recordOf(e *Engine) record { return record{e.addr, e.self.Engine} }

// nameService is a client of the HTTP metadata service.
type nameService struct {
	url      url.URL
	client   http.Client
	security security.Config
}

func newNameService(address string, sec security.Config) (*nameService, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, fmt.Errorf("%w: %q is not an HTTP metadata service, and etcd and Redis are not offered; "+
			"give http://host:8080/metadata, or P2PHANDSHAKE for none", ErrInvalid, address)
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/metadata"
	}
	// The service takes both on one port, so an engine's settings need not change with TLS.
	if sec.TLS != nil && u.Scheme == "http" {
		u.Scheme, u.Host = "https", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))
	}
	// Requests are rare, and stay within the cluster: no connection is kept, and no proxy is asked.
	direct := &http.Transport{DisableKeepAlives: true, TLSClientConfig: socket.CallerTLS(sec, u.Hostname())}
	return &nameService{*u, http.Client{Timeout: nameTimeout, Transport: direct}, sec}, nil
}

func (n *nameService) unreachable(err error) error {
	return fmt.Errorf("reach the metadata service: %w; check that it runs at %s", err, n.url.Redacted())
}

func (n *nameService) denied(err error) error {
	return fmt.Errorf("%w by the metadata service at %s: %w; give both the same MC_AUTH_TOKEN and MC_TLS_CA_FILE",
		ErrDenied, n.url.Redacted(), err)
}

// localAddress returns the address from which this host reaches the service.
func (n *nameService) localAddress(ctx context.Context) (netip.Addr, error) {
	port := n.url.Port()
	if port == "" {
		port = n.url.Scheme
	}
	conn, err := (&net.Dialer{Timeout: nameTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(n.url.Hostname(), port))
	if err != nil {
		return netip.Addr{}, n.unreachable(err)
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(), nil
}

// request fails unless the status is 200 or the one that is tolerated.
func (n *nameService) request(ctx context.Context, method, name string, body []byte, tolerated int) (ok bool, reply []byte, err error) {
	u := n.url
	u.RawQuery = url.Values{"key": {namePrefix + name}}.Encode()
	request, err := http.NewRequestWithContext(ctx, method, u.String(), bytes.NewReader(body))
	if err != nil {
		return false, nil, err
	}
	if token := n.security.Token; token != "" && u.User == nil {
		request.Header.Set("Authorization", "Bearer "+socket.MetadataToken(token))
	}
	response, err := n.client.Do(request)
	if untrusted := new(tls.CertificateVerificationError); errors.As(err, &untrusted) || errors.Is(err, http.ErrSchemeMismatch) {
		return false, nil, n.denied(err)
	} else if err != nil {
		return false, nil, n.unreachable(err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; status {
	case http.StatusOK, tolerated:
	case http.StatusUnauthorized, http.StatusForbidden:
		return false, nil, n.denied(fmt.Errorf("%s gave status %d", method, status))
	default:
		return false, nil, n.unreachable(fmt.Errorf("%s gave status %d", method, status))
	}
	// The byte more tells a reply that is too long from one that just fits.
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxRecord+1))
	return response.StatusCode == http.StatusOK, reply, err
}

func (n *nameService) lookUp(ctx context.Context, name string) (r record, err error) {
	found, reply, err := n.request(ctx, http.MethodGet, name, nil, http.StatusNotFound)
	switch {
	case err != nil:
		return r, err
	case !found:
		return r, fmt.Errorf("%q: %w", name, errNoName)
	case len(reply) > maxRecord || json.Unmarshal(reply, &r) != nil || r.Address == "" || r.Engine == 0:
		return r, fmt.Errorf("another program has entered %q in the metadata service; both ends must be mooncake-go. "+
			"If it has ended, delete the key %s", name, namePrefix+name)
	}
	return r, nil
}

// claim enters a name. It takes over one whose owner does not answer any more.
func (n *nameService) claim(ctx context.Context, name string, self record) error {
	body, _ := json.Marshal(self)
	for again := false; ; again = true {
		entered, _, err := n.request(ctx, http.MethodPut, name, body, http.StatusBadRequest)
		if entered || err != nil {
			return err
		}
		owner, err := n.lookUp(ctx, name)
		if err != nil && (again || !errors.Is(err, errNoName)) {
			return err
		}
		if again || err == nil && owner.answers(ctx, n.security) {
			return fmt.Errorf("%w: the engine at %s has the name %q; choose another", ErrInvalid, owner.Address, name)
		}
		if err := n.release(ctx, name, owner); err != nil {
			return err
		}
	}
}

func (r record) answers(ctx context.Context, sec security.Config) bool {
	found, err := (&link.Dialer{Addr: r.Address, Stall: nameTimeout, Security: sec}).Identify(ctx)
	return err == nil && found.Engine == r.Engine
}

// release deletes a name, unless another has taken it over.
func (n *nameService) release(ctx context.Context, name string, owner record) error {
	present, err := n.lookUp(ctx, name)
	if err == nil && present == owner {
		_, _, err = n.request(ctx, http.MethodDelete, name, nil, http.StatusNotFound)
	}
	if errors.Is(err, errNoName) {
		return nil
	}
	return err
}
