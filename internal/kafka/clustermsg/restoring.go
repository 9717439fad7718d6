package clustermsg

import "github.com/twmb/franz-go/pkg/kmsg"

// restoringTag is a tagged field of a topic in a Metadata response. Its number is far above Kafka's,
// and other clients skip it.
const restoringTag = 10_000

// MarkRestoring says that a topic is being restored from a backup.
func MarkRestoring(t *kmsg.MetadataResponseTopic) { t.UnknownTags.Set(restoringTag, []byte{1}) }

// IsRestoring reports whether MarkRestoring was called.
func IsRestoring(t kmsg.MetadataResponseTopic) (marked bool) {
	t.UnknownTags.Each(func(key uint32, _ []byte) { marked = marked || key == restoringTag })
	return marked
}
