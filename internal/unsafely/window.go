//go:build !unsafe_nowindow

package unsafely

// NoWindow is set by the build tag unsafe_nowindow.
const NoWindow = false
