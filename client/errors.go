package client

import (
	"errors"
	"fmt"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/wire"
)

// Errors to match with errors.Is. A call may also return its context's error.
var (
	// ErrNotFound is a miss.
	ErrNotFound = errors.New("no such key")
	// ErrUnreachable is a miss too, and matches ErrNotFound. The key has a value,
	// but none of its holders answers, so it may be back later.
	ErrUnreachable = fmt.Errorf("%w within reach: its holders do not answer", ErrNotFound)
	// ErrNotReady is a miss too, and matches ErrNotFound. An upload is writing the key.
	ErrNotReady = fmt.Errorf("%w yet: it is being uploaded", ErrNotFound)
	// ErrExists refuses an upload of a key that has a value, or that another upload is writing.
	ErrExists = errors.New("the key has a value, or is being uploaded")
	// ErrBusy refuses to remove or replace a value that a task is copying.
	ErrBusy = errors.New("a task is copying the value; try again when it has ended")
	// ErrNoTask reports a task that the master does not know.
	ErrNoTask = errors.New("no such task; the master remembers the last 10,000, until its leader changes")
	// ErrTooManyTasks reports that 10,000 tasks are under way.
	ErrTooManyTasks = errors.New("10,000 tasks are under way, which is the limit; wait for some to end")
	// ErrNoSegment reports a mount that this client does not have.
	ErrNoSegment = errors.New("this client has no such segment; it may have been unmounted or drained")
	// ErrInvalid reports a bad key, value, range, option or setting.
	ErrInvalid = masterlink.ErrInvalid
	// ErrShortBuffer reports a value that is larger than the memory given for it.
	ErrShortBuffer = errors.New("the buffer is too short")
	// ErrNoSpace reports that evicting all that may go would not make room.
	ErrNoSpace = errors.New("no space in the pool")
	// ErrOverQuota matches ErrNoSpace. The tenant is at its quota, and none of its values may make room.
	ErrOverQuota = fmt.Errorf("%w for this tenant, which is at its quota; remove some of its values, or raise the quota", ErrNoSpace)
	// ErrNoQuota matches ErrNoSpace. The master enforces quotas, and does not list the tenant.
	ErrNoQuota = fmt.Errorf("%w for this tenant, which has no quota; check tenant_id, or add it to the master's quota file", ErrNoSpace)
	// ErrLeased reports a removal of a value that was looked up a moment ago.
	ErrLeased = errors.New("the value is leased to a reader; wait for the lease to end, or force the removal")
	// ErrReadExpired reports a value that went while it was being read.
	ErrReadExpired = errors.New("the value was removed, replaced or evicted during the read; treat it as a miss")
	// ErrTransfer reports that bytes could not be moved to or from any holder.
	ErrTransfer = errors.New("the transfer failed")
	// ErrChecksum reports that no replica within reach matched the value's checksum.
	ErrChecksum = errors.New("the bytes read do not match the value's checksum; treat it as a miss, and check the " +
		"memory and network of the holders that the log names")
	// ErrUnavailable reports that no master answered within Config.Timeout. A put
	// or a removal may have taken effect all the same.
	ErrUnavailable = masterlink.ErrUnavailable
	// ErrDenied reports that the two ends of a connection do not accept each other's
	// token or certificate. From Open it also matches ErrInvalid.
	ErrDenied = engine.ErrDenied
	// ErrClosed reports a call on a closed client.
	ErrClosed = masterlink.ErrClosed
)

var errBadReply = fmt.Errorf("%w sensibly: a reply is malformed; run the same release everywhere", ErrUnavailable)

var errTooManyKeys = fmt.Errorf("%w: the master is at its limit of keys; remove some, or raise its --max_keys", ErrNoSpace)

func tooManySlices(n int) error {
	return fmt.Errorf("%w: a value has %d slices; the limit is %d", ErrInvalid, n, wire.MaxSlices)
}

func checkKey(key string) error {
	if key == "" || len(key) > wire.MaxKeyLength {
		return fmt.Errorf("%w: a key has %d bytes; give it 1 to %d", ErrInvalid, len(key), wire.MaxKeyLength)
	}
	return nil
}

// statusError is the error for a key's final status.
func statusError(status byte) error {
	switch wire.Status(status) {
	case wire.Status_STATUS_OK:
		return nil
	case wire.Status_STATUS_NOT_FOUND:
		return ErrNotFound
	case wire.Status_STATUS_UNREACHABLE:
		return ErrUnreachable
	case wire.Status_STATUS_LEASED:
		return ErrLeased
	case wire.Status_STATUS_NOT_READY:
		return ErrNotReady
	case wire.Status_STATUS_BUSY:
		return ErrBusy
	case wire.Status_STATUS_NO_TASK:
		return ErrNoTask
	case wire.Status_STATUS_TOO_MANY_TASKS:
		return ErrTooManyTasks
	case wire.Status_STATUS_TOO_MANY_KEYS:
		return errTooManyKeys
	case wire.Status_STATUS_OVER_QUOTA:
		return ErrOverQuota
	case wire.Status_STATUS_NO_QUOTA:
		return ErrNoQuota
	default:
		return errBadReply
	}
}
