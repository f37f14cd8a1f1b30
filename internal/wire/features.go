package wire

import (
	"cmp"
	"time"
)

// Features is Role.Features for a master of this build.
const Features = 1<<Feature_FEATURE_PUT_OVER_UNREACHABLE | 1<<Feature_FEATURE_RELAY | 1<<Feature_FEATURE_HEARTBEAT_PROTOCOL |
	1<<Feature_FEATURE_DRAIN_REPORT | 1<<Feature_FEATURE_KEPT_SEGMENTS

// RoleHold is the longest that a master holds a question for its role; see Request.Hold.
const RoleHold = 250 * time.Millisecond

// OperatorHeader is the gRPC metadata by which an operator's tool asks to be let into a master that has all the
// clients it has room for. It is a courtesy and no credential: any client could send it.
const OperatorHeader = "mooncake-operator"

// Offers reports whether the master has a feature.
func (r *Role) Offers(f Feature) bool { return r.GetFeatures()&(1<<f) != 0 }

// Stalled reports whether the master's disk hangs or is very slow.
func (r *Role) Stalled() bool { return r.GetDisk() == DiskHealth_DISK_HEALTH_STALLED }

// VersionOrFirst returns the release that a process gave. Only the first release gives none.
func VersionOrFirst(given string) string { return cmp.Or(given, "0.1.0") }

// Applies is the highest format of the log that the master can apply.
func (r *Role) Applies() uint64 { return max(1, r.GetNewestFormat()) }
