package transport

import (
	"errors"
	"fmt"
)

// Status is a holder's answer on the wire: zero, or the number of a refusal.
type Status byte

// The positions are part of the wire protocol.
var refusals = [...]error{1: ErrNoRegion, 2: ErrBounds, 3: ErrRevoked, 4: ErrNoMapping, 5: ErrFrame}

// statusFailed stands for every error that is not a refusal.
const statusFailed Status = 255

// StatusOf returns the status that reports err.
func StatusOf(err error) Status {
	for status, refusal := range refusals {
		if errors.Is(err, refusal) {
			return Status(status)
		}
	}
	return statusFailed
}

// Err returns the error that s reports.
func (s Status) Err() error {
	if int(s) < len(refusals) {
		return refusals[s]
	}
	return fmt.Errorf("the holder failed with status %d; see its log", s)
}

// IsRefusal reports whether err is a holder's considered answer, which another
// connection would get too.
func IsRefusal(err error) bool { return err != nil && StatusOf(err) != statusFailed }
