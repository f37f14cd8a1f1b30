//go:build unsafe_nofence

package sys

// UnsafeNoFence reuses a writer's space without its holder's word.
const UnsafeNoFence = true
