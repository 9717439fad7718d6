// Package interop checks Raftwood against other people's clients and test
// suites. Its tests need kcat and the go command:
//
//	go test -tags interop ./interop
package interop
