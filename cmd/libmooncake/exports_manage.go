package main

// #include "bridge.h"
import "C"

import (
	"context"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

//export mooncakeGoClearReplicas
func mooncakeGoClearReplicas(handle C.mooncake_store, keys *C.mooncake_strings, segment *C.char, results *C.int64_t) C.int {
	return runBatch(handle, "replica clear", keys, results, func(call *compat.Call, keys []string) error {
		call.Each(keys, call.Client.ClearReplicas(context.Background(), keys, C.GoString(segment)))
		return nil
	})
}

func startTask(handle C.mooncake_store, key *C.char, length C.size_t, out *C.mooncake_task_id,
	start func(*compat.Call, string) (client.TaskID, error),
) C.int {
	return run(handle, "task start", func(call *compat.Call) error {
		if out == nil {
			return errNull
		}
		name, err := viewString(key, length)
		if err != nil {
			return err
		}
		id, err := start(call, name)
		*out = C.mooncake_task_id{first: C.uint64_t(id[0]), second: C.uint64_t(id[1])}
		return err
	})
}

//export mooncakeGoCopy
func mooncakeGoCopy(handle C.mooncake_store, key *C.char, length C.size_t, list *C.mooncake_strings, out *C.mooncake_task_id) C.int {
	return startTask(handle, key, length, out, func(call *compat.Call, key string) (client.TaskID, error) {
		targets, err := viewStrings(list)
		if err != nil {
			return client.TaskID{}, err
		}
		return call.Client.StartCopy(context.Background(), key, targets)
	})
}

//export mooncakeGoMove
func mooncakeGoMove(handle C.mooncake_store, key *C.char, length C.size_t, source, target *C.char, out *C.mooncake_task_id) C.int {
	return startTask(handle, key, length, out, func(call *compat.Call, key string) (client.TaskID, error) {
		return call.Client.StartMove(context.Background(), key, C.GoString(source), C.GoString(target))
	})
}

//export mooncakeGoQueryTask
func mooncakeGoQueryTask(handle C.mooncake_store, id C.mooncake_task_id, out **C.mooncake_task) C.int {
	return run(handle, "task query", func(call *compat.Call) error {
		if out == nil {
			return errNull
		}
		task, err := call.Client.Task(context.Background(), client.TaskID{uint64(id.first), uint64(id.second)})
		if err == nil {
			*out = newTask(task)
		}
		return err
	})
}

//export mooncakeGoMount
func mooncakeGoMount(handle C.mooncake_store, size C.int64_t, file *C.char, offset C.int64_t, out *C.uint64_t) C.int {
	return run(handle, "mount", func(call *compat.Call) error {
		if out == nil {
			return errNull
		}
		if file != nil && *file == 0 {
			return compat.Invalid("the file's name is empty; give the path of an existing file")
		}
		id, err := call.Client.Mount(context.Background(), client.MountOptions{Size: int64(size), File: C.GoString(file), Offset: int64(offset)})
		*out = C.uint64_t(id)
		return err
	})
}

//export mooncakeGoUnmount
func mooncakeGoUnmount(handle C.mooncake_store, id C.uint64_t, graceMillis C.int64_t) C.int {
	return run(handle, "unmount", func(call *compat.Call) error {
		if graceMillis < 0 {
			return compat.Invalid("the grace period is %d ms; give 0 or more", graceMillis)
		}
		grace := time.Duration(min(int64(graceMillis), maxMillis)) * time.Millisecond
		return call.Client.Unmount(context.Background(), client.MountID(id), grace)
	})
}
