package httpapi

import (
	"sync"
	"time"
)

// A resource outlives the requests that use it.
type resource interface {
	// busy reports whether it must stay though no request holds it.
	busy() bool
	close()
}

// A pool shares resources between requests, and closes each once it has been idle for linger.
type pool[K comparable, V resource] struct {
	limit  int
	linger time.Duration
	what   string

	mu    sync.Mutex
	items map[K]*pooled[V] // nil once closed
}

type pooled[V resource] struct {
	value   V
	holders int
	expiry  *time.Timer
}

func newPool[K comparable, V resource](limit int, linger time.Duration, what string) *pool[K, V] {
	return &pool[K, V]{limit: limit, linger: linger, what: what, items: map[K]*pooled[V]{}}
}

func (item *pooled[V]) idle() bool { return item.holders == 0 && !item.value.busy() }

// hold returns a key's resource, which stays open until letGo. create must not block. At the
// limit, an idle resource makes way.
func (p *pool[K, V]) hold(key K, create func() V) (value V, letGo func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	item := p.items[key]
	switch {
	case p.items == nil:
		return value, nil, errStopping
	case item == nil && len(p.items) >= p.limit && !p.evict():
		return value, nil, atLimit(p.limit, p.what)
	case item == nil:
		item = &pooled[V]{value: create()}
		item.expiry = time.AfterFunc(p.linger, func() { p.expire(key, item) })
		p.items[key] = item
	}
	item.holders++
	return item.value, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if item.holders--; p.items != nil {
			item.expiry.Reset(p.linger)
		}
	}, nil
}

func (p *pool[K, V]) evict() bool {
	for key, item := range p.items {
		if item.idle() {
			delete(p.items, key)
			item.expiry.Stop()
			go item.value.close()
			return true
		}
	}
	return false
}

func (p *pool[K, V]) expire(key K, item *pooled[V]) {
	p.mu.Lock()
	kept := p.items[key] == item
	if kept && item.idle() {
		delete(p.items, key)
		defer item.value.close()
	} else if kept {
		item.expiry.Reset(p.linger)
	}
	p.mu.Unlock()
}

// find returns a resource that matches, without holding it.
func (p *pool[K, V]) find(matches func(V) bool) (value V, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range p.items {
		if matches(item.value) {
			return item.value, true
		}
	}
	return value, false
}

func (p *pool[K, V]) close() {
	p.mu.Lock()
	items := p.items
	p.items = nil
	p.mu.Unlock()
	for _, item := range items {
		item.expiry.Stop()
		item.value.close()
	}
}
