//go:build unsafe_nowindow

package sys

// UnsafeNoWindow trusts a copy however long it took.
const UnsafeNoWindow = true
