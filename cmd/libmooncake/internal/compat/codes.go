package compat

import (
	"context"
	"errors"
	"fmt"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
)

// Mooncake's codes, as mooncake.h lists them.
const (
	codeOK           = 0
	codeInternal     = -1
	codeNoSegment    = -101
	codeNoSpace      = -200
	codeInvalid      = -600
	codeNotReady     = -703
	codeNotFound     = -704
	codeExists       = -705
	codeLeased       = -706
	codeReadExpired  = -707
	codeBusy         = -708
	codeTransfer     = -800
	codeChecksum     = -801
	codeUnavailable  = -900
	codeNoTask       = -1400
	codeTooManyTasks = -1401
	codeOverQuota    = -1700
	codeNoQuota      = -1701
)

// The first match wins; misses lead because they are the common case.
var codes = []struct {
	err  error
	code int
}{
	{client.ErrNotReady, codeNotReady},
	{client.ErrNotFound, codeNotFound},
	{client.ErrOverQuota, codeOverQuota},
	{client.ErrNoQuota, codeNoQuota},
	{client.ErrNoSpace, codeNoSpace},
	{client.ErrLeased, codeLeased},
	{client.ErrReadExpired, codeReadExpired},
	{client.ErrExists, codeExists},
	{client.ErrBusy, codeBusy},
	{client.ErrNoTask, codeNoTask},
	{client.ErrTooManyTasks, codeTooManyTasks},
	{client.ErrNoSegment, codeNoSegment},
	{client.ErrClosed, codeInvalid},
	{client.ErrTransfer, codeTransfer},
	{client.ErrChecksum, codeChecksum},
	{client.ErrUnavailable, codeUnavailable},
	{context.DeadlineExceeded, codeUnavailable},
	{client.ErrInvalid, codeInvalid},
	{client.ErrShortBuffer, codeInvalid},
	{engine.ErrInvalid, codeInvalid},
	{engine.ErrOverlap, codeInvalid},
	{engine.ErrNotRegistered, codeInvalid},
	{engine.ErrClosed, codeInvalid},
}

func codeOf(err error) int {
	for _, known := range codes {
		if errors.Is(err, known.err) {
			return known.code
		}
	}
	return codeInternal
}

// Invalid returns an error that reaches the caller as -600. Its text should
// name cause and cure.
func Invalid(format string, args ...any) error {
	return invalidError(fmt.Sprintf(format, args...))
}

type invalidError string

func (e invalidError) Error() string { return string(e) }
func (invalidError) Unwrap() error   { return client.ErrInvalid }
