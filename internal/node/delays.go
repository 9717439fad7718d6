package node

import "github.com/raftwood/raftwood/internal/wire"

func (n *Node) serveDelays(*wire.Mux) {}
