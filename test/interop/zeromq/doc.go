// Package zeromq tests the gateway and its ZMTP layer against libzmq, pyzmq and
// JeroMQ. The tests have the build tag interop. They need python3, a JDK, mvn, a C
// compiler and libzmq's headers, and install the rest in the user's cache.
package zeromq
