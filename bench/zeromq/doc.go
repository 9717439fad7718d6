// Package zeromq holds, in its folders, one echo server for each implementation
// of ZeroMQ, so that one client can measure them all.
//
// Each takes a pattern and a mechanism (NULL, PLAIN or CURVE) as its arguments. It
// binds free ports on loopback, prints two endpoints and its version on one line,
// and until it is killed returns at the second every message that it gets at the
// first. A message is one frame.
//
//	pattern     the client sends by   and receives by
//	req-rep     REQ                   the same socket
//	pair        PAIR                  the same socket
//	push-pull   PUSH                  PULL
//	pub-sub     PUB                   SUB
//
// The environment gives ECHO_PASSWORD for the PLAIN user "bench", ECHO_SECRET_KEY
// and ECHO_CLIENT_KEY in Z85 for CURVE, and ECHO_HWM, the high-water mark.
package zeromq
