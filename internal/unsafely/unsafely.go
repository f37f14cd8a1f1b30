// Package unsafely switches safety rules off in test builds, to show that the
// fault tests would notice their absence. No setting reaches these switches.
package unsafely
