package master_test

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master"
)

// The golden folder stands for those that users have. If it no longer reads the
// same, the code must change, or the format's version.
var rewriteGolden = flag.Bool("rewrite_golden", false, "write the golden data folder anew, for a new format version")

const (
	goldenArchive = "testdata/folder-1.zip"
	goldenListing = "testdata/folder-1.txt"
)

// Each part has every kind of record, under names of its own.
var (
	goldenParts   = []string{"snapshot", "log"}
	goldenTenants = []string{"", "acme"}
	goldenValues  = []struct {
		key    string
		commit func() *wire.Commit
	}{
		{"plain", func() *wire.Commit { return &wire.Commit{} }},
		{"removed", func() *wire.Commit { return &wire.Commit{} }},
		{"hard pin", func() *wire.Commit { return &wire.Commit{HardPin: true} }},
		{"soft pin", func() *wire.Commit { return &wire.Commit{SoftPin: true} }},
		{"replicas", func() *wire.Commit { return &wire.Commit{WantedReplicas: 2} }},
		{"checksum", func() *wire.Commit { return &wire.Commit{Checksums: []uint32{0xc0ffee}} }},
		{"grouped", func() *wire.Commit { return &wire.Commit{Groups: oneKey("a group")} }},
	}
)

func oneKey(key string) *wire.Keys { return wire.NewKeys(1, func(int) string { return key }) }

// session speaks the wire protocol, so that it can leave what a client would tidy up.
type session struct {
	t       *testing.T
	masters *masterlink.Caller
	ref     *wire.Session
}

// openSession finds the session again if the master has one for that nonce.
func openSession(t *testing.T, m *master.Master, nonce int, tenant string) *session {
	s := &session{t: t, masters: masterlink.New([]string{m.Addr()}, proctest.Patience, socket.Dialer{})}
	t.Cleanup(s.masters.Close)
	must(t, s.masters.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) (err error) {
		s.ref, err = master.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: uint64(nonce), Tenant: tenant, Name: "golden"})
		return err
	}))
	return s
}

func (s *session) change(change *wire.Change) *wire.Outcome {
	outcome, err := s.masters.Change(s.t.Context(), s.ref, change)
	must(s.t, err)
	return outcome
}

func (s *session) reserve(key string, size uint64, replicas uint32) []wire.Replica {
	outcome := s.change(&wire.Change{Reserve: &wire.Reserve{Keys: oneKey(key), Sizes: []uint64{size}, Replicas: replicas}})
	r := wire.NewReader(outcome.Grants)
	granted := new(wire.ObjectDecoder).Replicas(&r)
	must(s.t, r.Err())
	return granted
}

func (s *session) commit(key string, commit *wire.Commit, replicas []wire.Replica) {
	commit.Keys, commit.Counts, commit.WantedReplicas = oneKey(key), []uint32{uint32(len(replicas))}, uint32(len(replicas))
	for _, replica := range replicas {
		commit.Reservations = append(commit.Reservations, replica.ID)
	}
	if status := wire.Status(s.change(&wire.Change{Commit: commit}).Committed[0]); status != wire.Status_STATUS_OK {
		s.t.Fatalf("the commit of %q gave %v", key, status)
	}
}

func (s *session) describe(key string) string {
	found, err := s.masters.Lookup(s.t.Context(), s.ref, &wire.Lookup{Keys: oneKey(key), Purpose: wire.Lookup_PURPOSE_VERIFY})
	must(s.t, err)
	if status := wire.Status(found.Statuses[0]); status != wire.Status_STATUS_OK {
		return status.String()
	}
	r := wire.NewReader(found.Objects)
	o := new(wire.ObjectDecoder).Object(&r)
	must(s.t, r.Err())
	return fmt.Sprintf("version %d, wanted %d, hard pin %v, soft pin until %d, checksum %v %#x, group %q, writer %d, replicas %v, on disk %v",
		o.Version, o.Wanted, o.HardPin, o.SoftPinEnd, o.HasChecksum, o.Checksum, o.Group, o.Writer, o.Replicas, o.OnDisk)
}

func (s *session) heartbeat() *wire.HeartbeatReply {
	reply, err := s.masters.Heartbeat(s.t.Context(), &wire.HeartbeatRequest{Session: s.ref})
	must(s.t, err)
	return reply
}

// Nonces of a part's sessions, to which its number is added.
const (
	holderNonce = 100
	tenantNonce = 200 // and 10 more for each tenant
	writerNonce = 300
	leaverNonce = 400
)

// unfinishedPut makes the only change of its session. Made again, it is a repeat,
// and gets the outcome that the master has kept.
func unfinishedPut(t *testing.T, m *master.Master, part int) (*session, []wire.Replica) {
	s := openSession(t, m, writerNonce+part, "")
	return s, s.reserve(goldenParts[part]+"/unfinished", 7777, 1)
}

// evictToDisk leaves a value that is only on the holder's disk, by way of a segment that then goes.
func evictToDisk(t *testing.T, holder *session, part int) {
	key, region := goldenParts[part]+"/on disk", uint64(2000+part)
	request := &wire.Reserve{Keys: oneKey(key), Sizes: []uint64{5000}}
	for _, seg := range holder.heartbeat().Topology.Segments {
		request.Avoid = append(request.Avoid, seg.Id)
	}
	must(t, holder.masters.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) error {
		described := &wire.MountRequest{Session: holder.ref, Segment: &wire.Segment{Region: region, Size: 5000, Address: "small"}}
		_, err := master.Mount(ctx, described)
		described.Segment = &wire.Segment{Region: region, Size: 1 << 30, Address: "127.0.0.1:9", Host: "host 9"}
		_, diskErr := master.AttachDisk(ctx, described)
		return errors.Join(err, diskErr)
	}))
	r := wire.NewReader(holder.change(&wire.Change{Reserve: request}).Grants)
	replicas := new(wire.ObjectDecoder).Replicas(&r)
	holder.commit(key, &wire.Commit{}, replicas)
	ids := []uint64{replicas[0].ID}
	holder.change(&wire.Change{Spilled: &wire.Records{Keys: oneKey("\x00" + key), Versions: ids, Sources: ids, Files: []uint64{3}}})
	request.Keys = oneKey("evicts it")
	proctest.Eventually(t, "the value is evicted", func() error {
		if status := wire.Status(holder.change(&wire.Change{Reserve: request}).Reserved[0]); status != wire.Status_STATUS_OK {
			return errors.New(status.String())
		}
		return nil
	})
	must(t, holder.masters.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.Unmount(ctx, &wire.UnmountRequest{Session: holder.ref, Region: region})
		return err
	}))
}

func writeGoldenPart(t *testing.T, m *master.Master, part int) {
	holder := openSession(t, m, holderNonce+part, "")
	evictToDisk(t, holder, part)
	for i := range 2 {
		must(t, holder.masters.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) error {
			n := 1 + 2*part + i
			_, err := master.Mount(ctx, &wire.MountRequest{Session: holder.ref, Segment: &wire.Segment{Region: uint64(1000 + n),
				Size: uint64(n) << 20, Address: fmt.Sprint("127.0.0.1:", n), Host: fmt.Sprint("host ", n)}})
			return err
		}))
	}
	for i, tenant := range goldenTenants {
		s := openSession(t, m, tenantNonce+10*i+part, tenant)
		for j, value := range goldenValues {
			holder.heartbeat()
			key, commit := goldenParts[part]+"/"+value.key, value.commit()
			s.commit(key, commit, s.reserve(key, uint64(1000*(j+1)+i), max(1, commit.WantedReplicas)))
		}
		s.change(&wire.Change{Remove: &wire.Remove{Keys: oneKey(goldenParts[part] + "/removed")}})
	}
	unfinishedPut(t, m, part)
	leaver := openSession(t, m, leaverNonce+part, "")
	must(t, leaver.masters.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.CloseSession(ctx, leaver.ref)
		return err
	}))
}

// list has a line for each key, session, reservation and segment.
func list(t *testing.T, m *master.Master) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for part, name := range goldenParts {
		for i, tenant := range goldenTenants {
			// No tenant is named here: the session must remember its own.
			s := openSession(t, m, tenantNonce+10*i+part, "")
			add("tenant %q has session %d of cluster %#x", tenant, s.ref.Id, s.ref.Cluster)
			for _, value := range goldenValues {
				add("  %s/%s: %s", name, value.key, s.describe(name+"/"+value.key))
			}
		}
		add("%s/on disk: %s", name, openSession(t, m, holderNonce+part, "").describe(name+"/on disk"))
		s, reserved := unfinishedPut(t, m, part)
		add("session %d has reserved %v", s.ref.Id, reserved)
	}
	beat := openSession(t, m, holderNonce, "").heartbeat()
	add("the live sessions are %v", beat.Roster.GetLive())
	for _, seg := range append(beat.Topology.Segments, beat.Topology.Disks...) {
		add("segment or disk %d: region %d of %d bytes, at %s on %s", seg.Id, seg.Region, seg.Size, seg.Address, seg.Host)
	}
	return lines
}

func goldenConfig(t *testing.T) master.Config {
	config := storetest.MasterConfig(t)
	config.ClientTTL = time.Hour
	return config
}

func writeGolden(t *testing.T) {
	config := goldenConfig(t)
	m := storetest.Master(t, config)
	writeGoldenPart(t, m, 0)
	must(t, m.Close())

	eager := config
	eager.SnapshotAfter = 1
	m = storetest.Master(t, eager)
	proctest.Eventually(t, "a snapshot has the first part", func() error {
		if snapshot, _ := os.ReadFile(awaitSnapshot(t, config.DataDir)); !bytes.Contains(snapshot, []byte("snapshot/grouped")) {
			return errors.New("it lacks the last key")
		}
		return nil
	})
	must(t, m.Close())

	m = storetest.Master(t, config)
	writeGoldenPart(t, m, 1)
	listing := strings.Join(list(t, m), "\n") + "\n"
	must(t, m.Close())
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	must(t, errors.Join(zipper.AddFS(os.DirFS(config.DataDir)), zipper.Close(),
		os.WriteFile(goldenArchive, archive.Bytes(), 0o644), os.WriteFile(goldenListing, []byte(listing), 0o644)))
}

func TestTheGoldenFolderReadsAsWhenItWasWritten(t *testing.T) {
	t.Parallel()
	if *rewriteGolden {
		writeGolden(t)
	}
	config := goldenConfig(t)
	archive, err := zip.OpenReader(goldenArchive)
	must(t, err)
	must(t, errors.Join(os.CopyFS(config.DataDir, archive), archive.Close()))
	listing, err := os.ReadFile(goldenListing)
	must(t, err)

	m := storetest.Master(t, config)
	got, want := list(t, m), strings.Split(strings.TrimSuffix(string(listing), "\n"), "\n")
	if len(got) != len(want) {
		t.Fatalf("it lists %d lines, want %d:\n%s", len(got), len(want), strings.Join(got, "\n"))
	}
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("got  %s\nwant %s", got[i], want[i])
		}
	}
	for part := range goldenParts {
		s, reserved := unfinishedPut(t, m, part)
		s.commit(goldenParts[part]+"/unfinished", &wire.Commit{}, reserved)
	}
}
