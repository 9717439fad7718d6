// Package zeromq tests the gateway against pyzmq, and so libzmq, and against
// JeroMQ. The tests have the build tag interop, and need python3, a JDK and mvn.
package zeromq
