//go:build race

package testutil

func init() { raceDetector = true }
