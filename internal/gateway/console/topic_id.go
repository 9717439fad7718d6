package console

import (
	"context"
	"net/http"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// topicID tells a topic from an earlier or a later one of its name.
func (c call) topicID(ctx context.Context, name string) (string, error) {
	if err := c.checkTopic(ctx, name); err != nil {
		return "", err
	}
	detail, err := inspect.Topic(ctx, c.kadm, name)
	return uuid.UUID(detail.ID).String(), err
}

// checkTopicID fails unless a topic is still the one that the page has shown.
func (c call) checkTopicID(ctx context.Context, name, shown string) error {
	id, err := c.topicID(ctx, name)
	if err == nil && id != shown {
		err = refuse(http.StatusNotFound, "topic %q was deleted and created again since this page showed it; reload the page", name)
	}
	return err
}

// pinned refuses a request whose URL has the name and the topicId of a topic that is gone.
// A topic's page adds them, so that a dialog or a search that was left open spares the topic's successor.
func pinned(answer route) route {
	return func(ctx context.Context, c call) (any, error) {
		if shown := c.param("topicId"); shown != "" {
			if err := c.checkTopicID(ctx, c.param("name"), shown); err != nil {
				return nil, err
			}
		}
		return answer(ctx, c)
	}
}
