package state

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/mooncake/mooncake/internal/wire"
)

// TestScripts runs the stories in testdata. Each line under "run" is a command, with its
// words and name=value options. Those that have an answer are repeated with it below the dashes.
func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s := newScript(t)
			datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) (answers string) {
				for command := range strings.SplitSeq(d.Input, "\n") {
					if answer := s.run(strings.Fields(command)); answer != "" {
						answers += command + " -> " + answer + "\n"
					}
				}
				return answers
			})
		})
	}
}

type script struct {
	*rig
	members map[string]*actor
	held    map[string][]wire.Replica // reservations, by the key that they are for
	names   map[wire.SegmentID]string
	regions map[string]uint64       // of the kept segments
	copies  map[string][]*wire.Copy // made and not yet reported, by holder
	options map[string]string
	written map[string]*wire.Records // to each disk, by the last poll that had values to write
}

func newScript(t failer) *script {
	return &script{rig: newRig(t), members: map[string]*actor{}, held: map[string][]wire.Replica{},
		names: map[wire.SegmentID]string{}, regions: map[string]uint64{},
		written: map[string]*wire.Records{}, copies: map[string][]*wire.Copy{}}
}

// member opens a session on first use. "name@tenant" has a tenant.
func (s *script) member(name string) *actor {
	if s.members[name] == nil {
		_, tenant, _ := strings.Cut(name, "@")
		s.members[name] = s.open(tenant)
	}
	return s.members[name]
}

func (s *script) caller() *actor { return s.member(cmp.Or(s.options["by"], "client")) }

func (s *script) avoided() (ids []wire.SegmentID) {
	for id, name := range s.names {
		if name == s.options["avoid"] {
			ids = append(ids, id)
		}
	}
	return ids
}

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
	case "policy": // It starts the story anew.
		s.config.EvictionPolicy = args[0]
		s.config.Quotas = Quotas{s.options["quotas"], float64(s.number(s.options["watermark"])) / 100}
		s.rig, s.members = newRigWith(s.t, s.config), map[string]*actor{}
	case "file": // Each word is tenant:quota.
		file := map[string]uint64{}
		for _, word := range args {
			name, quota, _ := strings.Cut(word, ":")
			file[name] = s.number(quota)
		}
		s.readPolicy(file)
	case "quota":
		return s.describe(wire.Status_STATUS_OK, nil, s.propose(func(p *Plan) error { return p.SetQuota(args[0], s.number(args[1])) }))
	case "tenants":
		for _, t := range s.leader.TenantStats() {
			if t.Keys+t.Quota > 0 {
				args = append(args, fmt.Sprintf("%s=%d/%d(-%d)", t.Id, t.Bytes, t.EffectiveQuota, t.Evictions))
			}
		}
		slices.Sort(args)
		return strings.Join(args, " ")
	case "prefix":
		prefix, _ := wire.AskPrefix(args, func(chain *wire.Keys) (*wire.Prefix, error) { return s.lead().Prefix("", chain), nil })
		answer := fmt.Sprint(prefix.Blocks)
		for _, h := range prefix.Hosts {
			answer += fmt.Sprintf(" %s=%d(memory=%d disk=%d)", h.Host, h.Blocks, h.Memory, h.Disk)
		}
		return answer
	case "open": // Clients with the same engine share a port.
		s.members[args[0]] = s.openAs(&wire.OpenSessionRequest{Name: s.options["at"], Nonce: s.number(s.options["engine"]) << 32,
			Displace: s.options["rejoin"] == ""})
	case "restore":
		s.restoreLeader()
	case "mount":
		if earlier := s.options["resumes"]; earlier != "" || s.options["kept"] != "" {
			s.keepSegments()
			region, err := s.mountKept(s.member(args[0]), args[0], s.number(args[1]), s.regions[earlier])
			if s.regions[args[0]] = region; err != nil {
				return err.Error()
			}
			s.names[s.leader.Kept(region).Id] = args[0]
			return ""
		}
		s.names[s.leader.Counters().NextSegment] = args[0]
		s.mount(s.member(args[0]), args[0], s.options["host"], s.number(args[1]))
	case "close":
		m := s.member(args[0])
		s.must(s.propose(func(p *Plan) error { return p.CloseSession(m.Session) }))
	case "freeze", "wake":
		s.member(args[0]).silent = words[0] == "freeze"
	case "fence":
		request := &wire.HeartbeatRequest{Session: s.member(args[0]).Session, Roster: s.leader.Counters().Roster}
		if name := s.options["except"]; name != "" {
			request.StillWriting = []uint64{s.member(name).Id}
		}
		_, err := s.lead().Heartbeat(request, s.now)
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
	case "copies":
		reply, err := s.lead().Heartbeat(&wire.HeartbeatRequest{Session: s.member(args[0]).Session}, s.now)
		s.must(err)
		return fmt.Sprint(reply.Copies)
	case "watermark":
		s.leader.config.EvictionHighWatermark = float64(s.number(args[0])) / 100
	case "retire":
		s.lead().RetireDisks(args[0])
	case "report":
		report := s.lead().DrainReport(slices.Collect(maps.Keys(s.lead().tallies)))
		return fmt.Sprintf("moved=%d lost=%d retiring=%v", report.Moved, report.Lost, report.Retiring)
	case "segments":
		for _, seg := range s.leader.Stats().Segments {
			args = append(args, seg.Name)
		}
		return cmp.Or(strings.Join(args, " "), "none")
	case "copy":
		status, err := s.lead().StartTask("", &wire.StartTaskRequest{Id: []byte(args[0]), Key: []byte(args[1]), Targets: args[2:],
			Source: s.options["from"]}, Now{Time: s.now})
		return s.describe(status, nil, err)
	case "task":
		if task, _ := s.lead().Task("", []byte(args[0])); task != nil {
			return strings.TrimSpace(strings.ToLower(strings.TrimPrefix(task.Phase.String(), "PHASE_")) + " " + task.Message)
		}
		return "unknown"
	case "attach":
		s.must(s.attach(s.member(args[0]), max(1, s.number(s.options["id"]))))
	case "poll":
		work, written := s.poll(s.member(args[0]), s.written[s.options["check"]])
		if work.Keys.Len() > 0 {
			s.written[args[0]] = written
		}
		return fmt.Sprintf("write=%d drop=%d", work.Keys.Len(), len(work.Drop.Files))
	case "failover":
		s.failover()
	case "stats":
		stats := s.leader.Stats()
		return fmt.Sprintf("keys=%d used=%d aside=%d", stats.Keys, stats.Used, stats.SetAside)
	case "present":
		return cmp.Or(strings.Join(slices.DeleteFunc(args, func(key string) bool {
			_, status, _ := s.lookUp(s.caller(), key, wire.Lookup_PURPOSE_VERIFY)
			return status != wire.Status_STATUS_OK
		}), " "), "none")
	case "check":
		s.lead().Lookup("", &wire.Lookup{Keys: keys(args...), Purpose: wire.Lookup_PURPOSE_EXISTS}, &wire.Found{}, s.now)
	case "get":
		// With late, the lookup read the clock that long before the state saw it.
		late, err := time.ParseDuration(cmp.Or(s.options["late"], "0s"))
		s.must(err)
		s.now = s.now.Add(-late)
		defer func() { s.now = s.now.Add(late) }()
		o, status, err := s.lookUp(s.caller(), args[0], wire.Lookup_PURPOSE_READ)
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
	s.oldClients = s.options["old"] != ""
	switch command {
	case "pin": // The term is in seconds.
		outcome, err := s.change(s.caller(), &wire.Change{Pin: &wire.Pin{Keys: keys(args[0]), TermNs: int64(s.number(args[1])) * int64(time.Second)}})
		if err != nil {
			return err.Error()
		}
		return s.describe(wire.Status(outcome.Pinned[0]), nil, nil)
	case "reserve", "stash":
		request := &wire.Reserve{Sizes: []uint64{s.number(args[1])}, Replicas: uint32(s.number(s.options["replicas"])),
			Preferred: strings.Fields(s.options["prefer"]), Replace: s.options["replace"] != "", Claim: s.options["claim"] != ""}
		request.LastTry, request.Avoid = s.options["last"] != "", s.avoided()
		request.SpillWaitNs = int64(s.number(s.options["waited"])) * int64(time.Second)
		if command == "reserve" {
			request.Keys = keys(args[0])
		}
		outcome, err := s.change(s.caller(), &wire.Change{Reserve: request})
		if s.held[args[0]] = nil; err != nil {
			return err.Error()
		}
		s.held[args[0]] = slices.Concat(grantsOf(outcome)...)
		return s.describe(wire.Status(outcome.Reserved[0]), s.held[args[0]], nil)
	case "commit":
		commit := commitOf(cmp.Or(s.options["as"], args[0]), s.held[args[0]])
		commit.HardPin, commit.SoftPin = s.options["pin"] == "hard", s.options["pin"] == "soft"
		commit.Replace, commit.Groups, commit.Avoid = s.options["replace"] != "", keys(s.options["group"]), s.avoided()
		outcome, err := s.change(s.caller(), &wire.Change{Commit: commit})
		if err != nil {
			return err.Error()
		}
		return s.describe(wire.Status(outcome.Committed[0]), s.held[args[0]], nil)
	case "put":
		if refusal := s.runChange("reserve", args); s.held[args[0]] == nil {
			return refusal
		}
		return s.runChange("commit", args)
	case "remove":
		outcome, err := s.change(s.caller(), &wire.Change{Remove: &wire.Remove{Keys: keys(args[0]), Force: s.options["force"] != "",
			Own: s.options["own"] != "", Segment: s.options["on"]}})
		s.must(err)
		return s.describe(wire.Status(outcome.Removed[0]), nil, nil)
	case "purge":
		outcome, err := s.change(s.caller(), &wire.Change{Purge: &wire.Purge{Force: s.options["force"] != ""}})
		s.must(err)
		return fmt.Sprint(outcome.Purged)
	case "fetch": // It also reports the copies of the fetch before.
		outcome, err := s.change(s.member(args[0]), &wire.Change{Copied: s.copies[args[0]], Fetch: true})
		s.must(err)
		if s.copies[args[0]] = copiesOf(outcome); s.copies[args[0]] == nil {
			return "nothing"
		}
		return s.describe(wire.Status_STATUS_OK, slices.Concat(grantsOf(outcome)...), nil)
	case "spilled":
		outcome, err := s.change(s.member(args[0]), &wire.Change{Spilled: s.written[args[0]]})
		s.must(err)
		var statuses []string
		for _, status := range outcome.Recorded {
			statuses = append(statuses, s.describe(wire.Status(status), nil, nil))
		}
		return strings.Join(statuses, " ")
	case "discard":
		o, _, _ := s.lookUp(s.caller(), args[0], wire.Lookup_PURPOSE_VERIFY)
		discard := &wire.Discard{Key: []byte(args[0]), Version: o.Version}
		if name := s.options["disk"]; name != "" && name != "unsaid" {
			discard.Disk = s.leader.Session(s.member(name).Id).Disk().Id
		} else if name == "" {
			discard.Replica = o.Replicas[0].ID
		}
		_, err := s.change(s.caller(), &wire.Change{Discard: discard})
		s.must(err)
		return ""
	case "repeat": // The caller's last change arrives again: the next command gets its number.
		s.caller().sequence--
		return ""
	}
	return "unknown command"
}

func (s *script) describe(status wire.Status, replicas []wire.Replica, err error) string {
	if err != nil {
		return err.Error()
	}
	if status != wire.Status_STATUS_OK || replicas == nil {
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
