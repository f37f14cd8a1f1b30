// Package simulation runs whole clusters in one process and in virtual time: the real masters, holders and
// clients, over a network and disks in memory. It needs the build tag "simulation"; see docs/simulation.md.
//
// TestRandomFaults draws clusters, calls and faults from seeds. The other tests each play one scenario.
package simulation
