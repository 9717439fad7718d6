package credentials

import (
	"context"
	"fmt"
	"strings"

	"github.com/raftwood/raftwood/internal/base/settings"
)

const maxTokenFileBytes = 64 << 10

// TokenFile returns a Token that reads a file at every login, so that another
// program can renew the token. That program should rename a new file into place.
// Space around the token is ignored.
func TokenFile(path string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		content, err := settings.ReadText(path, maxTokenFileBytes)
		if err != nil {
			return "", err
		}
		words := strings.Fields(content)
		if len(words) != 1 {
			return "", fmt.Errorf("%s must hold one token and nothing else", path)
		}
		return words[0], nil
	}
}
