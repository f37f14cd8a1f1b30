package main

// #include <stdlib.h>
// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

// This file builds the results that a caller releases with mooncake_free.

// A block is one allocation that holds a result and all that it points to.
type block struct{ rest []byte }

func newBlock(size uintptr) *block {
	// Go stores pointers in it, and its write barrier reads what they replace.
	rest := unsafe.Slice((*byte)(C.malloc(C.size_t(size))), size)
	clear(rest)
	return &block{rest}
}

// take returns the block's next count items. Take those of the widest alignment first.
func take[T any](b *block, count int) []T {
	items := unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b.rest))), count)
	b.rest = b.rest[uintptr(count)*unsafe.Sizeof(*new(T)):]
	return items
}

// text takes room for a string and its terminator.
func (b *block) text(s string) *C.char {
	room := take[byte](b, len(s)+1)
	copy(room, s)
	return (*C.char)(unsafe.Pointer(&room[0]))
}

func newReplicas(replicas []compat.Replica) *C.mooncake_replica {
	size := uintptr(1) // so that an empty list has an address too
	for _, replica := range replicas {
		size += C.sizeof_mooncake_replica + uintptr(len(replica.Segment)) + 1
	}
	b := newBlock(size)
	list := take[C.mooncake_replica](b, len(replicas))
	for i, replica := range replicas {
		list[i] = C.mooncake_replica{size: C.int64_t(replica.Size), offset: C.int64_t(replica.Offset), segment: b.text(replica.Segment)}
	}
	return unsafe.SliceData(list)
}

func newHostPrefixes(hosts []client.HostPrefix) *C.mooncake_host_prefix {
	size := uintptr(C.sizeof_mooncake_host_prefix) // for the entry that ends the list
	for _, h := range hosts {
		size += C.sizeof_mooncake_host_prefix + uintptr(len(h.Host)) + 1
	}
	b := newBlock(size)
	list := take[C.mooncake_host_prefix](b, len(hosts)+1)
	for i, h := range hosts {
		list[i] = C.mooncake_host_prefix{host: b.text(h.Host), blocks: C.int64_t(h.Blocks), memory: C.int64_t(h.Memory), disk: C.int64_t(h.Disk)}
	}
	return unsafe.SliceData(list)
}

func newStrings(strings []string) *C.mooncake_strings {
	total := 0
	for _, s := range strings {
		total += len(s)
	}
	b := newBlock(C.sizeof_mooncake_strings + uintptr(len(strings)*C.sizeof_size_t+total+1))
	list, lengths := &take[C.mooncake_strings](b, 1)[0], take[C.size_t](b, len(strings))
	joined := take[byte](b, total)[:0]
	for i, s := range strings {
		lengths[i], joined = C.size_t(len(s)), append(joined, s...)
	}
	list.count, list.lengths = C.size_t(len(strings)), unsafe.SliceData(lengths)
	list.bytes = (*C.char)(unsafe.Pointer(unsafe.SliceData(joined)))
	return list
}

var taskStatuses = map[client.TaskStatus]C.int32_t{
	client.TaskPending: C.MOONCAKE_TASK_PENDING,
	client.TaskRunning: C.MOONCAKE_TASK_RUNNING,
	client.TaskFailed:  C.MOONCAKE_TASK_FAILED,
	client.TaskDone:    C.MOONCAKE_TASK_DONE,
}

func newTask(task client.Task) *C.mooncake_task {
	b := newBlock(C.sizeof_mooncake_task + uintptr(len(task.Holder)+len(task.Message)+2))
	out := &take[C.mooncake_task](b, 1)[0]
	if task.Move {
		out.is_move = 1
	}
	out.status, out.holder, out.message = taskStatuses[task.Status], b.text(task.Holder), b.text(task.Message)
	out.created_ms, out.updated_ms = C.int64_t(task.Created.UnixMilli()), C.int64_t(task.Updated.UnixMilli())
	return out
}
