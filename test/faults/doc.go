// Package faults breaks a cluster while the checker watches it. It is all
// behind the build tag faults.
//
// There are two rigs. Real processes can be killed, stopped and given a false
// clock. Brokers inside the test's process run on faultfs, and so can lose their
// power or their disks. Both are reached through proxies only.
package faults
