package queuemsg

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Source is who gave a value to a queue's setting. Each source keeps its own value, so none
// undoes another's. In requests, the operator's value has the setting's plain name, and the
// others have their source and a dot before it: worker.queue.order.
type Source string

const (
	// Operator is whoever alters the setting under its plain name.
	Operator Source = "operator"
	// Worker is the code of the queue's workers.
	Worker Source = "worker"
	// Initial is what the SDK gives to a new queue, and whatever was stored below feature level 2.
	Initial Source = "initial"
)

// Sources is in order of precedence.
var Sources = []Source{Operator, Worker, Initial}

// Name returns what requests call this source's value of a setting.
func (s Source) Name(setting string) string {
	if s == Operator {
		return setting
	}
	return string(s) + "." + setting
}

// SplitName undoes Source.Name.
func SplitName(name string) (source Source, setting string) {
	if prefix, rest, _ := strings.Cut(name, "."); rest != "" && (Source(prefix) == Worker || Source(prefix) == Initial) {
		return Source(prefix), rest
	}
	return Operator, name
}

// OfferSources marks a group in a DescribeConfigs response: the cluster keeps sources apart.
func OfferSources(tags *kmsg.Tags) { put(tags, true) }

// OffersSources reports whether OfferSources was called.
func OffersSources(tags *kmsg.Tags) bool { return get[bool](tags) }
