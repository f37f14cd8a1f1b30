package benchcmd

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// progress keeps to one line on a terminal, and writes a line a step elsewhere.
type progress struct {
	out      *os.File
	terminal bool
}

func newProgress(out *os.File) progress {
	_, err := unix.IoctlGetTermios(int(out.Fd()), unix.TCGETS)
	return progress{out, err == nil && os.Getenv("TERM") != "dumb"}
}

func (p progress) show(step, steps int, what string) {
	p.clear()
	end := "\n"
	if p.terminal {
		end = " "
	}
	_, _ = fmt.Fprintf(p.out, "[%2d/%d] %s%s", step, steps, what, end)
}

func (p progress) clear() {
	if p.terminal {
		_, _ = p.out.WriteString("\r\x1b[K")
	}
}
