//go:build !unsafe_nowindow

package sys

// UnsafeNoWindow is set by the build tag unsafe_nowindow.
const UnsafeNoWindow = false
