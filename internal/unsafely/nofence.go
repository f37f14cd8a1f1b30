//go:build unsafe_nofence

package unsafely

// NoFence reuses a writer's space without its holder's word.
const NoFence = true
