// Package interop checks Raftwood against other people's clients, tools and test
// suites. Its tests need kcat, Maven, a JDK of 17 or later, and Python 3.10 or
// later with venv. They fetch pinned clients into the user's cache folder.
//
//	go test -tags interop ./test/interop
//
// The further tag frameworks adds Kafka Connect and Flink, which are too slow for CI.
package interop
