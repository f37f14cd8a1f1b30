package sys

import (
	"os"
	"strings"
)

// BootID changes at each boot, and is the same in all containers of one host.
func BootID() (string, error) {
	if p := Simulated(); p != nil {
		return p.BootID(), nil
	}
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
