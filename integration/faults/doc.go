// Package faults runs a whole store under load while it kills, freezes and
// partitions its processes, and then checks all that the clients saw:
//
//   - every value read is exactly one put of its key;
//   - each key's history is linearizable, given that values may be evicted;
//   - a hard-pinned value stays for as long as its holder does.
//
// A seed fixes the faults and the calls that each thread makes, but not how they
// interleave. The flags are -seed, -faults and -path; make soak passes them on.
package faults
