// Package system tests and measures Raftwood as operators run it: separate
// processes, real sockets, real signals.
//
// The benchmarks need Linux. Each runs once, and reports ratios between
// measurements of that one run:
//
//	go test ./test/system -run '^$' -bench . -benchtime 1x -timeout 30m
//
// Data goes under $TMPDIR, which must be on the disk to be measured.
// `go test ./test/system -args -h` lists the flags that set the sizes.
package system
