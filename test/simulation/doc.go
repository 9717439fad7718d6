// Package simulation runs whole clusters under testing/synctest, on a network and disks in
// memory, through random faults, and checks what Raft and the lease promise after each step.
// docs/internals/simulation.md says what is simulated, and what is not.
package simulation
