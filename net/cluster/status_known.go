package cluster

// KnownStatus is [Node.Status] as the node last heard it, without a call to etcd.
func (n *Node) KnownStatus() Status { return n.status() }
