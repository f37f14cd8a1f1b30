//go:build simulation

package sys

import "sync"

// Simulated returns the process that the calling goroutine belongs to. The simulation sets it.
var Simulated = func() Process { return nil }

func pause() {
	if p := Simulated(); p != nil {
		p.Pause()
	}
}

// RWMutex is like sync's, but may pause before and after it is taken. It also waits in a way that lets
// virtual time go on, which sync's does not: a holder that sleeps would otherwise never wake.
type RWMutex struct {
	guard   sync.Mutex
	changed sync.Cond
	readers int
	// writers counts those that wait too, since they keep new readers out.
	writers int
	writing bool
}

// await waits, with guard held, until ready reports true.
func (m *RWMutex) await(ready func() bool) {
	for !ready() {
		if m.changed.L == nil {
			m.changed.L = &m.guard
		}
		m.changed.Wait()
	}
}

func (m *RWMutex) change(change func()) {
	m.guard.Lock()
	defer m.guard.Unlock()
	change()
	m.changed.Broadcast()
}

// Lock takes the lock for writing.
func (m *RWMutex) Lock() {
	pause()
	defer pause()
	m.guard.Lock()
	defer m.guard.Unlock()
	m.writers++
	m.await(func() bool { return !m.writing && m.readers == 0 })
	m.writing = true
}

// TryLock is Lock if that would not wait.
func (m *RWMutex) TryLock() (taken bool) {
	m.change(func() {
		if taken = m.writers+m.readers == 0; taken {
			m.writers, m.writing = 1, true
		}
	})
	return taken
}

// Unlock undoes Lock.
func (m *RWMutex) Unlock() {
	m.change(func() {
		if !m.writing {
			panic("unlock of a lock that is not held")
		}
		m.writers, m.writing = m.writers-1, false
	})
}

// RLock takes the lock for reading.
func (m *RWMutex) RLock() {
	pause()
	defer pause()
	m.guard.Lock()
	defer m.guard.Unlock()
	m.await(func() bool { return m.writers == 0 })
	m.readers++
}

// TryRLock is RLock if that would not wait.
func (m *RWMutex) TryRLock() (taken bool) {
	m.change(func() {
		if taken = m.writers == 0; taken {
			m.readers++
		}
	})
	return taken
}

// RUnlock undoes RLock.
func (m *RWMutex) RUnlock() { m.change(func() { m.readers-- }) }

// RLocker returns the lock as a reader takes it.
func (m *RWMutex) RLocker() sync.Locker { return (*readLocker)(m) }

type readLocker RWMutex

func (m *readLocker) Lock()   { (*RWMutex)(m).RLock() }
func (m *readLocker) Unlock() { (*RWMutex)(m).RUnlock() }

// Mutex is like sync's, in the way of RWMutex.
type Mutex = RWMutex

// Once is like sync's, in the way of RWMutex.
type Once struct {
	mu   Mutex
	done bool
}

// Do calls f the first time.
func (o *Once) Do(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.done {
		o.done = true
		f()
	}
}
