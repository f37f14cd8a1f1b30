// Package integration tests the store as separate processes: the real
// mooncake_master and mooncake_client, with Go clients in the test binary and
// in workers started from it. internal/proctest is the harness.
package integration
