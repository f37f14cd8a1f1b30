package ctl

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/cmd/internal/trace"
)

func TestTenantsAndClientsAreListed(t *testing.T) {
	s := withPool(t)
	s.with("value").run(exitOK, "put", "k", "--tenant_id=a\x1b")
	if out, note := s.run(exitOK, "ls"); out != "" || !strings.Contains(note, "other tenants have 1 keys") {
		t.Errorf("ls prints %q and %q", out, note)
	}
	want := []tenant{{ID: "a\x1b", Keys: 1, Bytes: 5}, {ID: "default", Clients: 1}}
	got := decode[[]tenant](s, exitOK, "tenants")
	for i := range got {
		got[i].Checked = 0
	}
	if !slices.Equal(got, want) {
		t.Errorf("the tenants are %+v", got)
	}
	if out, _ := s.run(exitOK, "status"); !strings.Contains(out, `"a\x1b"  1 `) {
		t.Errorf("the status is\n%s", out)
	}
	if got := decode[[]listedClient](s, exitOK, "clients"); len(got) != 1 || got[0].Name != s.holder.Name() || got[0].Memory != 8<<20 {
		t.Errorf("the clients are %+v", got)
	}
}

func TestPinAndPrefix(t *testing.T) {
	s := withPool(t)
	s.with("value").run(exitOK, "put", "k")
	s.prints(`{"pinned":1,"failed":[]}`+"\n", "pin", "--ttl=1h", "--json", "k")
	s.run(exitFailed, "pin", "--ttl=1000h", "k")
	s.run(exitNotFound, "unpin", "k", "absent")
	if out, _ := s.run(exitOK, "prefix", "k", "absent"); !strings.HasPrefix(out, "The first 1 of 2 keys") || !strings.Contains(out, "1       1       0") {
		t.Errorf("it prints\n%s", out)
	}
}

// notifier calls a function at the first write.
type notifier func()

func (n *notifier) Write(p []byte) (int, error) {
	if first := *n; first != nil {
		*n = nil
		first()
	}
	return len(p), nil
}

func TestTrafficIsSizedAndRecorded(t *testing.T) {
	const checks = 150
	s := withPool(t)
	if out, _ := s.run(exitOK, "sizing"); !strings.Contains(out, "too few") {
		t.Errorf("it prints\n%s", out)
	}
	s.with(strings.Repeat("v", 64<<10)).run(exitOK, "put", "secret")
	ctx, stop := context.WithCancel(t.Context())
	var out bytes.Buffer
	traffic := notifier(func() {
		for i := range checks {
			if _, err := s.holder.Exists(ctx, "secret", fmt.Sprint(i)); err != nil {
				t.Error(err)
			}
		}
	})
	written := notifier(stop)
	if code := Run(ctx, []string{name, "record", "--duration=1h"}, Process{nil, io.MultiWriter(&out, &written), &traffic, s.lookup}); code != exitOK {
		t.Fatalf("it exits with %d", code)
	}
	if strings.Contains(out.String(), "secret") {
		t.Error("the trace shows a key")
	}
	if got, err := trace.Read(&out); err != nil || len(got.Requests) != checks || got.Distinct != checks+1 {
		t.Errorf("the trace is %+v, %v", got, err)
	}
	got := decode[estimate](s, exitOK, "sizing")
	if got.Policy != "lru" || len(got.Points) != 6 || got.Points[5].Bytes != 64<<20 || got.Points[0].HitRatio < 0.49 || got.Measured > 0.5 {
		t.Errorf("the estimate is %+v", got)
	}
}
