package node

// Checkpoint stores the state of all the node's replicas.
func (n *Node) Checkpoint() error { return n.host.Checkpoint() }
