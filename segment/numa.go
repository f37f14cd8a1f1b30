package segment

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Prefer asks for the pages of a range to be on a NUMA node, and moves those that exist already. The offset
// is a multiple of Chunk. A full node is no error: its pages then come from others.
//
// It leaves alone a file, a segment that has been taken up, and a process that has a memory policy of its own,
// as from numactl.
func (s *Segment) Prefer(offset, length int64, node int) error {
	const (
		policyDefault, policyPreferred = 0, 1
		move                           = 2 // MPOL_MF_MOVE
	)
	var policy int32
	_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&policy)), 0, 0, 0, 0, 0)
	if errno == 0 && policy == policyDefault && !s.inFile && s.Resumes() == 0 {
		// A page that is being created would neither be moved nor follow the new policy.
		for number := offset / Chunk; number*Chunk < offset+length; number++ {
			s.chunks[number].mu.Lock()
			defer s.chunks[number].mu.Unlock()
		}
		nodes := make([]uint64, node/64+1)
		nodes[node/64] = 1 << (node % 64)
		// The last range takes in the rest of its page, which may be a huge one.
		pages := s.mapping.pages[offset:]
		if offset+length < s.size {
			pages = pages[:length]
		}
		// The kernel ignores the last of the bits that it is told of.
		_, _, errno = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)), policyPreferred,
			uintptr(unsafe.Pointer(&nodes[0])), uintptr(64*len(nodes)+1), move)
	}
	if errno != 0 {
		return os.NewSyscallError("mbind", errno)
	}
	return nil
}
