package vfs

import (
	"crypto/rand"
	"hash/fnv"
	"sync"
)

// Boot is drawn at random if the system does not say, which takes every start of the
// process for a power cut.
func (osFS) Boot() uint64 { return osBoot() }

var osBoot = sync.OnceValue(func() uint64 {
	id, err := bootID()
	if err != nil {
		id = rand.Text()
	}
	sum := fnv.New64a()
	sum.Write([]byte(id))
	return max(sum.Sum64(), 1)
})
