package client

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// TaskID names a task to every client of the tenant.
type TaskID [2]uint64

// TaskStatus says how far a task has got.
type TaskStatus int

// A task ends as done or as failed, within five minutes.
const (
	TaskPending = TaskStatus(wire.Task_PHASE_PENDING)
	TaskRunning = TaskStatus(wire.Task_PHASE_RUNNING)
	TaskDone    = TaskStatus(wire.Task_PHASE_DONE)
	TaskFailed  = TaskStatus(wire.Task_PHASE_FAILED)
)

// Task describes a copy or a move.
type Task struct {
	Move             bool
	Status           TaskStatus
	Created, Updated time.Time
	// Holder names the first target, which does its own copying.
	Holder string
	// Message says why the task failed.
	Message string
}

// StartCopy has the named segments take a replica of a value, in the background
// and evicting as a put would. Repair then keeps up the new number of replicas.
func (c *Client) StartCopy(ctx context.Context, key string, targets []string) (TaskID, error) {
	return c.startTask(ctx, &wire.StartTaskRequest{Key: []byte(key), Targets: targets})
}

// StartMove is StartCopy to one target, after which source loses its replica.
func (c *Client) StartMove(ctx context.Context, key, source, target string) (TaskID, error) {
	if source == "" {
		return TaskID{}, fmt.Errorf("%w: a move has no source; give the name of a segment that has the value", ErrInvalid)
	}
	return c.startTask(ctx, &wire.StartTaskRequest{Key: []byte(key), Targets: []string{target}, Source: source})
}

func (c *Client) startTask(ctx context.Context, request *wire.StartTaskRequest) (TaskID, error) {
	id := TaskID{rand.Uint64(), rand.Uint64()}
	_, err := c.taskCall(ctx, func(ctx context.Context, master wire.ControlClient, s *wire.Session) (*wire.TaskReply, error) {
		request.Session, request.Id = s, id.bytes()
		return master.StartTask(ctx, request)
	})
	if err != nil {
		return TaskID{}, err
	}
	return id, nil
}

// Task describes a task. A change of leader ends the tasks, which then give ErrNoTask.
func (c *Client) Task(ctx context.Context, id TaskID) (Task, error) {
	t, err := c.taskCall(ctx, func(ctx context.Context, master wire.ControlClient, s *wire.Session) (*wire.TaskReply, error) {
		return master.GetTask(ctx, &wire.GetTaskRequest{Session: s, Id: id.bytes()})
	})
	if err != nil {
		return Task{}, err
	}
	return Task{Move: t.GetMove(), Status: TaskStatus(t.GetPhase()), Holder: t.GetHolder(), Message: t.GetMessage(),
		Created: time.UnixMilli(int64(t.GetCreated())), Updated: time.UnixMilli(int64(t.GetUpdated()))}, nil
}

func (c *Client) taskCall(ctx context.Context, call func(context.Context, wire.ControlClient, *wire.Session) (*wire.TaskReply, error)) (*wire.Task, error) {
	var reply *wire.TaskReply
	err := c.inSession(ctx, func(s *session) error {
		return c.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
			reply, err = call(ctx, master, s.ref)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return reply.Task, statusError(byte(reply.Status))
}

func (id TaskID) bytes() []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, id[0]), id[1])
}
