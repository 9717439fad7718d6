package settings

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 64 << 10

var (
	lineBreak = regexp.MustCompile(`\r\n?|\n`)
	keyShape  = regexp.MustCompile(`^[a-z][a-z0-9-]{0,63}$`)
	// padded is the shape of a password in base64, which must not be quoted as a key.
	padded  = regexp.MustCompile(`^[\w-]+==?$`)
	comment = regexp.MustCompile(`[\s\p{Zs}]#`)
)

var errNoEntry = errors.New(`expected "key = value", or a comment that starts with #`)

// ReadFile returns the entries of the file at path, in order. A key that is
// repeated or not among keys is an error.
//
// Each line is blank, a comment that starts with #, or "key = value". A key's
// letter case does not count, and _ stands for -. Space around a value is
// dropped, and so is a comment that follows a space. A value in single or double
// quotes is taken as it is, up to the same quote: there are no escapes.
func ReadFile(path string, keys []string) ([]Entry, error) {
	text, err := ReadText(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	lineOf := map[string]int{}
	for i, line := range lineBreak.Split(text, -1) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		source := fmt.Sprintf("%s line %d", path, i+1)
		key, value, err := parseLine(line)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", source, err)
		case !slices.Contains(keys, key) && padded.MatchString(line) && hint(key, keys) == "":
			return nil, fmt.Errorf("%s: %w", source, errNoEntry)
		case !slices.Contains(keys, key):
			return nil, fmt.Errorf("%s: unknown key %q%s", source, key, hint(key, keys))
		case lineOf[key] != 0:
			return nil, fmt.Errorf("%s: %q is already set on line %d", source, key, lineOf[key])
		}
		lineOf[key] = i + 1
		entries = append(entries, Entry{key, value, source})
	}
	return entries, nil
}

// ReadText reads a file of UTF-8, or of UTF-16 with a byte order mark. More than maxBytes is an error.
func ReadText(path string, maxBytes int) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, encoding.BOMOverride(transform.Nop)), int64(maxBytes)+1))
	if err == nil && len(text) > maxBytes {
		err = fmt.Errorf("%s is larger than %d KiB", path, maxBytes>>10)
	}
	return string(text), err
}

func parseLine(line string) (key, value string, err error) {
	if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return "", "", errors.New("this is not UTF-8 text; save the file as UTF-8")
	}
	key, value, found := strings.Cut(line, "=")
	key = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-")
	if !found || !keyShape.MatchString(key) {
		return "", "", errNoEntry
	}
	if value, err = parseValue(value); err != nil {
		return "", "", fmt.Errorf("the value of %q %w", key, err)
	}
	return key, value, nil
}

func parseValue(text string) (string, error) {
	trimmed := strings.TrimSpace(text)
	switch first, _ := utf8.DecodeRuneInString(trimmed); first {
	case '"', '\'':
		value, rest, closed := strings.Cut(trimmed[1:], trimmed[:1])
		if !closed {
			return "", errors.New("has no closing quote")
		}
		if rest = strings.TrimSpace(rest); rest != "" && rest[0] != '#' {
			return "", errors.New("goes on after its closing quote")
		}
		return value, nil
	case '“', '”', '‘', '’', '„':
		return "", errors.New(`starts with a curly quote; use " or '`)
	case '#':
		return "", errors.New("starts with #; put it in quotes, or write the comment on a line of its own")
	}
	return strings.TrimSpace(comment.Split(trimmed, 2)[0]), nil
}
