package state

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
)

// TestScripts runs the stories in testdata. A line is a command, its words and
// name=value options, then "->" and the answer that it must give, if it gives one.
func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := newScript(t)
			for number, line := range strings.Split(string(text), "\n") {
				command, want, _ := strings.Cut(line, "->")
				if words := strings.Fields(command); len(words) > 0 && words[0] != "#" {
					if got := s.run(words); got != strings.TrimSpace(want) {
						t.Fatalf("%s:%d: %s\ngave: %s", path, number+1, line, got)
					}
				}
			}
		})
	}
}

type script struct {
	*rig
	members map[string]*member
	held    map[string][]object.Replica // reservations, by the key that they are for
	names   map[object.SegmentID]string
	copies  map[string][]*pb.Copy // made and not yet reported, by holder
	options map[string]string
	written *pb.Records // to the disk, by the last poll that had values to write
}

func newScript(t failer) *script {
	return &script{rig: newRig(t), members: map[string]*member{}, held: map[string][]object.Replica{},
		names: map[object.SegmentID]string{}, copies: map[string][]*pb.Copy{}}
}

// member opens a session on first use. "name@tenant" has a tenant.
func (s *script) member(name string) *member {
	if s.members[name] == nil {
		_, tenant, _ := strings.Cut(name, "@")
		s.members[name] = s.open(tenant)
	}
	return s.members[name]
}

func (s *script) caller() *member { return s.member(cmp.Or(s.options["by"], "client")) }

func (s *script) number(text string) uint64 {
	n, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 64)
	s.must(err)
	return n
}

func (s *script) run(words []string) string {
	s.options = map[string]string{}
	args := slices.DeleteFunc(words[1:], func(word string) bool {
		name, value, isOption := strings.Cut(word, "=")
		s.options[name] = value
		return isOption
	})
	switch words[0] {
	case "mount":
		s.names[s.leader.nextSegment] = args[0]
		s.mount(s.member(args[0]), args[0], s.options["host"], s.number(args[1]))
	case "close":
		m := s.member(args[0])
		s.must(s.propose(func(p *Plan) error { return p.CloseSession(m.Session) }))
	case "freeze", "wake":
		s.member(args[0]).silent = words[0] == "freeze"
	case "fence":
		request := &pb.HeartbeatRequest{Session: s.member(args[0]).Session, Roster: s.leader.roster}
		if name := s.options["except"]; name != "" {
			request.StillWriting = []uint64{s.member(name).Id}
		}
		_, err := s.leader.Heartbeat(request)
		s.must(err)
	case "wait", "stall":
		d, err := time.ParseDuration(args[0])
		s.must(err)
		if words[0] == "stall" {
			s.now, d = s.now.Add(d), TickInterval
		}
		s.pass(d, slices.Collect(maps.Values(s.members)))
	case "drain":
		s.must(s.propose(func(p *Plan) error { return p.Drain(args[0]) }))
	case "segments":
		for _, seg := range s.leader.Stats().Segments {
			args = append(args, seg.Name)
		}
		return strings.Join(args, " ")
	case "copy":
		status, err := s.leader.StartTask("", &pb.StartTaskRequest{Id: []byte(args[0]), Key: []byte(args[1]), Targets: args[2:],
			Source: s.options["from"]}, Now{Time: s.now})
		return s.describe(status, nil, err)
	case "task":
		if task, _ := s.leader.Task("", []byte(args[0])); task != nil {
			return strings.TrimSpace(strings.ToLower(strings.TrimPrefix(task.Phase.String(), "PHASE_")) + " " + task.Message)
		}
		return "unknown"
	case "attach":
		s.must(s.attach(s.member(args[0]), 1))
	case "poll":
		var check *pb.Records
		if s.options["check"] != "" {
			check = s.written
		}
		work, written := s.poll(s.member(args[0]), check)
		if work.Keys.Len() > 0 {
			s.written = written
		}
		return fmt.Sprintf("write=%d drop=%d", work.Keys.Len(), len(work.Drop.Files))
	case "failover":
		s.failover()
	case "stats":
		stats := s.leader.Stats()
		return fmt.Sprintf("keys=%d used=%d aside=%d", stats.Keys, stats.Used, stats.SetAside)
	case "present":
		return strings.Join(slices.DeleteFunc(args, func(key string) bool {
			_, status, _ := s.lookUp(s.caller(), key, pb.Lookup_PURPOSE_VERIFY)
			return status != pb.Status_STATUS_OK
		}), " ")
	case "get":
		o, status, err := s.lookUp(s.caller(), args[0], pb.Lookup_PURPOSE_READ)
		if o.Spilled() && o.Replicas == nil {
			return "disk"
		}
		return s.describe(status, o.Replicas, err)
	default:
		return s.runChange(words[0], args)
	}
	return ""
}

func (s *script) runChange(command string, args []string) string {
	switch command {
	case "reserve", "stash":
		request := &pb.Reserve{Sizes: []uint64{s.number(args[1])}, Replicas: uint32(s.number(s.options["replicas"])),
			Preferred: strings.Fields(s.options["prefer"]), Replace: s.options["replace"] != "", Claim: s.options["claim"] != ""}
		request.SpillWaitNs = int64(s.number(s.options["waited"])) * int64(time.Second)
		if command == "reserve" {
			request.Keys = keys(args[0])
		}
		outcome, err := s.change(s.caller(), &pb.Change{Reserve: request})
		if s.held[args[0]] = nil; err != nil {
			return err.Error()
		}
		s.held[args[0]] = slices.Concat(grantsOf(outcome)...)
		return s.describe(pb.Status(outcome.Reserved[0]), s.held[args[0]], nil)
	case "commit":
		commit := commitOf(cmp.Or(s.options["as"], args[0]), s.held[args[0]])
		commit.HardPin, commit.SoftPin = s.options["pin"] == "hard", s.options["pin"] == "soft"
		commit.Replace, commit.Groups = s.options["replace"] != "", keys(s.options["group"])
		outcome, err := s.change(s.caller(), &pb.Change{Commit: commit})
		if err != nil {
			return err.Error()
		}
		return s.describe(pb.Status(outcome.Committed[0]), s.held[args[0]], nil)
	case "put":
		if refusal := s.runChange("reserve", args); s.held[args[0]] == nil {
			return refusal
		}
		return s.runChange("commit", args)
	case "remove":
		outcome, err := s.change(s.caller(), &pb.Change{Remove: &pb.Remove{Keys: keys(args[0]), Force: s.options["force"] != "",
			Own: s.options["own"] != "", Segment: s.options["on"]}})
		s.must(err)
		return s.describe(pb.Status(outcome.Removed[0]), nil, nil)
	case "purge":
		outcome, err := s.change(s.caller(), &pb.Change{Purge: &pb.Purge{Force: s.options["force"] != ""}})
		s.must(err)
		return fmt.Sprint(outcome.Purged)
	case "fetch": // It also reports the copies of the fetch before.
		outcome, err := s.change(s.member(args[0]), &pb.Change{Copied: s.copies[args[0]], Fetch: true})
		s.must(err)
		if s.copies[args[0]] = copiesOf(outcome); s.copies[args[0]] == nil {
			return "nothing"
		}
		return s.describe(pb.Status_STATUS_OK, slices.Concat(grantsOf(outcome)...), nil)
	case "spilled":
		outcome, err := s.change(s.member(args[0]), &pb.Change{Spilled: s.written})
		s.must(err)
		var statuses []string
		for _, status := range outcome.Recorded {
			statuses = append(statuses, s.describe(pb.Status(status), nil, nil))
		}
		return strings.Join(statuses, " ")
	case "discard":
		o, _, _ := s.lookUp(s.caller(), args[0], pb.Lookup_PURPOSE_VERIFY)
		_, err := s.change(s.caller(), &pb.Change{Discard: &pb.Discard{Key: []byte(args[0]), Replica: o.Replicas[0].ID}})
		s.must(err)
		return ""
	case "repeat": // The caller's last change arrives again: the next command gets its number.
		s.caller().sequence--
		return ""
	}
	return "unknown command"
}

func (s *script) describe(status pb.Status, replicas []object.Replica, err error) string {
	if err != nil {
		return err.Error()
	}
	if status != pb.Status_STATUS_OK || replicas == nil {
		return strings.ToLower(strings.TrimPrefix(status.String(), "STATUS_"))
	}
	var copies []string
	for _, replica := range replicas {
		var extents []string
		for _, e := range replica.Extents {
			extents = append(extents, fmt.Sprintf("%s[%d,%d)", s.names[e.Segment], e.Offset, e.Offset+e.Length))
		}
		copies = append(copies, strings.Join(extents, "+"))
	}
	return strings.Join(copies, " ")
}
