//go:build rdma

// Package guesttest watches and disturbs the Soft-RoCE devices of the guest that
// integration/rdma/vm boots. Device n is rxe<n>.
package guesttest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
)

// run refuses to run anywhere else, since it reconfigures the network.
func run(t testing.TB, format string, args ...any) []byte {
	t.Helper()
	if os.Getenv("SOFT_ROCE_GUEST") == "" {
		t.Fatal("this test needs the Soft-RoCE guest; run make test-rdma")
	}
	words := strings.Fields(fmt.Sprintf(format, args...))
	out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", words, err, out)
	}
	return out
}

// Name is the name of a device.
func Name(device int) string { return fmt.Sprint("rxe", device) }

// Packets counts the RDMA packets that a device has received.
func Packets(t testing.TB, device int) int {
	t.Helper()
	time.Sleep(20 * time.Millisecond) // The kernel caches the counters for 10 ms.
	text, err := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/rxe%d/ports/1/hw_counters/rcvd_pkts", device))
	if err != nil {
		t.Fatal(err)
	}
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// Resources is what the kernel holds for all devices together.
type Resources struct{ QP, CQ, MR, PD, Ctx int }

// Held asks the kernel for its count.
func Held(t testing.TB) (sum Resources) {
	t.Helper()
	var devices []Resources
	if err := json.Unmarshal(run(t, "rdma -j resource"), &devices); err != nil || len(devices) == 0 {
		t.Fatalf("rdma resource listed %d devices: %v", len(devices), err)
	}
	for _, d := range devices {
		sum = Resources{sum.QP + d.QP, sum.CQ + d.CQ, sum.MR + d.MR, sum.PD + d.PD, sum.Ctx + d.Ctx}
	}
	return sum
}

// Unplug takes a device's port down, until plug is called or the test ends.
func Unplug(t testing.TB, device int) (plug func()) {
	t.Helper()
	run(t, "ip link set port%d down", device)
	awaitState(t, device, "DOWN")
	plug = func() {
		run(t, "ip link set port%d up", device)
		awaitState(t, device, "ACTIVE")
	}
	t.Cleanup(plug)
	return plug
}

func awaitState(t testing.TB, device int, state string) {
	t.Helper()
	for start := time.Now(); !strings.Contains(string(run(t, "rdma link show rxe%d/1", device)), "state "+state); {
		if time.Since(start) > time.Minute {
			t.Fatalf("rxe%d does not become %s", device, state)
		}
	}
}

// ForgetNeighbours empties the kernel's table of MAC addresses. The next queue
// pair to connect between two devices then blocks for a second.
func ForgetNeighbours(t testing.TB) {
	t.Helper()
	run(t, "ip neigh flush all")
}

// Impair applies netem, as in "loss 5%", to the packets on their way to a device,
// until mend is called or the test ends. The port stays up.
func Impair(t testing.TB, device int, netem string) (mend func()) {
	t.Helper()
	run(t, "tc qdisc replace dev port%d root netem limit 100000 %s", device, netem)
	mend = func() { run(t, "tc qdisc replace dev port%d root noqueue", device) }
	t.Cleanup(mend)
	return mend
}

// HugeTLBFS mounts a file system of so many pages of 2 MiB, until the test ends.
func HugeTLBFS(t testing.TB, pages int) (dir string) {
	t.Helper()
	dir = t.TempDir()
	run(t, "sysctl vm.nr_hugepages=%d", pages)
	run(t, "mount -t hugetlbfs none %s", dir)
	t.Cleanup(func() {
		run(t, "umount %s", dir)
		run(t, "sysctl vm.nr_hugepages=0")
	})
	return dir
}
