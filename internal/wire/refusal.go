package wire

import "google.golang.org/grpc/codes"

// Code is how gRPC spells the refusal.
func (r Refusal) Code() codes.Code {
	switch r {
	case Refusal_REFUSAL_NONE:
		return codes.OK
	case Refusal_REFUSAL_NOT_LEADER:
		return codes.Unavailable
	case Refusal_REFUSAL_NO_SESSION:
		return codes.NotFound
	default:
		return codes.InvalidArgument
	}
}
