//go:build unsafe_nowindow

package unsafely

// NoWindow trusts a copy however long it took.
const NoWindow = true
