package node

import "net/http"

// console returns the handler for every path that package web does not serve itself.
func (n *Node) console() http.Handler { return http.NotFoundHandler() }
