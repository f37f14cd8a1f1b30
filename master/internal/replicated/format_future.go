//go:build future_format

package replicated

// NewestFormat is one above the real one, so that a test can play the next release.
const NewestFormat = 3
