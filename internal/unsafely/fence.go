//go:build !unsafe_nofence

package unsafely

// NoFence is set by the build tag unsafe_nofence.
const NoFence = false
