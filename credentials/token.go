package credentials

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
)

const maxTokenFileBytes = 64 << 10

// TokenFile returns a Token that reads a file at every login, so that another
// program can renew the token. That program should rename a new file into place.
// Space around the token is ignored.
func TokenFile(path string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		content, err := io.ReadAll(io.LimitReader(file, maxTokenFileBytes+1))
		if err != nil {
			return "", err
		}
		words := strings.Fields(strings.TrimPrefix(string(content), "\ufeff"))
		if len(words) != 1 || len(content) > maxTokenFileBytes {
			return "", fmt.Errorf("%s must hold one token and nothing else, in at most %d bytes", path, maxTokenFileBytes)
		}
		return words[0], nil
	}
}
