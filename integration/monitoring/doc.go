// Package monitoring tests the metrics and the status page, with masters and
// clients in the test's own process. `make test-browser` adds a real browser.
package monitoring
