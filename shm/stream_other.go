//go:build !amd64

package shm

func stream(to, from []byte)        { copy(to, from) }
func fetch(to, from []byte, _ bool) { copy(to, from) }
func fence()                        {}
