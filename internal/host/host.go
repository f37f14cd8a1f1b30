// Package host identifies the running kernel.
package host

import (
	"os"
	"strings"
)

// BootID changes at each boot, and is the same in all containers of one host.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
