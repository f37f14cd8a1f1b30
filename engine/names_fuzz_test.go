package engine

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/security"
)

// inProcess hands requests to a handler without a connection.
type inProcess struct{ http.Handler }

func (h inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Result(), nil
}

// FuzzRecord holds that whatever the metadata service has under a name is refused, or gives a whole
// record that can be entered again. Only free names are claimed, so no address from the input is dialled.
func FuzzRecord(f *testing.F) {
	for _, stored := range []string{
		`{"address":"127.0.0.1:1","engine":"18446744073709551615"}`, `{"Address": "[::1]:2", "engine": "7", "later": [1]}`,
		`{"address":"a:1","engine":7}`, `{"address":"a:1","engine":"0"}`, `{"address":"a:1","engine":"-1"}`, `{"engine":"1"}`,
		`{"ip_or_host_name": "127.0.0.1", "rpc_port": 1}`, `{"address":"a:1","engine":"1"}{}`, `null`, ``,
	} {
		f.Add("decode 0&key=#é", "decode+0", []byte(stored))
	}
	f.Add("", "%00;/../", []byte(`{"address":"\ud800<:1","engine":"1"}`))
	f.Add("long", "", []byte(`{"address":"a:1","engine":"1"}`+strings.Repeat(" ", maxRecord)+"and more"))
	f.Fuzz(func(t *testing.T, name, other string, stored []byte) {
		n, err := newNameService("http://127.0.0.1", security.Config{})
		if err != nil {
			t.Fatal(err)
		}
		n.client = http.Client{Transport: inProcess{httpserve.Metadata()}}
		if entered, _, err := n.request(t.Context(), http.MethodPut, name, stored, http.StatusOK); !entered {
			t.Fatal(err)
		}
		if _, err := n.lookUp(t.Context(), other); errors.Is(err, errNoName) != (other != name) {
			t.Fatalf("with %q entered, %q gave %v", name, other, err)
		}
		r, err := n.lookUp(t.Context(), name)
		if err != nil {
			// Another program's record is not ours to delete, even when a part of it was understood.
			released := n.release(t.Context(), name, r)
			kept, _, _ := n.request(t.Context(), http.MethodGet, name, nil, http.StatusNotFound)
			if !strings.Contains(err.Error(), strconv.Quote(name)) || released == nil || !kept {
				t.Fatalf("the refusal is %v; a release gave %v, and kept the name: %v", err, released, kept)
			}
			return
		}
		if r.Address == "" || r.Engine == 0 || !json.Valid(stored) {
			t.Fatalf("%q was read as %+v", stored, r)
		}
		if encoded, _ := json.Marshal(r); len(encoded) > maxRecord {
			return // Escapes have made it longer than any engine's.
		}
		for _, owner := range []record{{r.Address, r.Engine + 1}, r} {
			err := n.release(t.Context(), name, owner)
			if _, gone := n.lookUp(t.Context(), name); err != nil || errors.Is(gone, errNoName) != (owner == r) {
				t.Fatalf("the release of %+v by %+v gave %v, and then %v", r, owner, err, gone)
			}
		}
		err = n.claim(t.Context(), name, r)
		if again, failure := n.lookUp(t.Context(), name); err != nil || failure != nil || again != r {
			t.Fatalf("%+v came back as %+v; %v, %v", r, again, err, failure)
		}
	})
}
