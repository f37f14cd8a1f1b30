//go:build !future_format

package replicated

// NewestFormat is the highest format of entries and snapshots that this build applies.
// Raise it with the first operation or field that the last release would not understand.
const NewestFormat = 2
