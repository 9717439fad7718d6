// Package zeromq holds, in its folders, one echo server for each implementation
// of ZeroMQ, so that one client can measure them all.
//
// Each takes a pattern and a mechanism (NULL, PLAIN or CURVE) as its arguments. It
// binds free ports on loopback, prints two endpoints on one line, returns at the
// second every message that it gets at the first, and exits when its input ends.
// A message is one frame.
//
//	pattern   the client sends by   and receives by
//	reqrep    REQ                   the same socket
//	pair      PAIR                  the same socket
//	pushpull  PUSH                  PULL
//	pubsub    PUB                   SUB
//
// The environment gives ECHO_PASSWORD for the PLAIN user "bench", ECHO_SECRET_KEY
// and ECHO_CLIENT_KEY in Z85 for CURVE, and ECHO_HWM, the high-water mark.
package zeromq
