// Package deploy starts brokers as the files of deploy/ would, with a network
// namespace for each container and one for their host. It needs the build tag
// interop, Linux, root, iproute2 and util-linux.
package deploy
