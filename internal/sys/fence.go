//go:build !unsafe_nofence

package sys

// UnsafeNoFence is set by the build tag unsafe_nofence, and by no setting. Like
// UnsafeNoWindow it turns a safety rule off, to show that the fault tests would notice.
const UnsafeNoFence = false
