package cli

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// separator is a flag's value that stands between a key and a value.
type separator string

func (s *separator) String() string { return string(*s) }
func (s *separator) Type() string   { return "SEP" }

func (s *separator) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	*s = separator(strings.ReplaceAll(text, `\t`, "\t"))
	return nil
}

// choice is a flag's value that is one of a few words.
type choice[T any] struct {
	word    string
	options map[string]T
}

func choiceFlag[T any](cmd *cobra.Command, flag, initial, usage string, options map[string]T) *choice[T] {
	c := &choice[T]{initial, options}
	cmd.Flags().Var(c, flag, usage)
	completeFlag(cmd, flag, choices(c.words()...))
	return c
}

func (c *choice[T]) words() []string { return slices.Sorted(maps.Keys(c.options)) }
func (c *choice[T]) value() T        { return c.options[c.word] }
func (c *choice[T]) String() string  { return c.word }
func (c *choice[T]) Type() string    { return strings.Join(c.words(), "|") }

func (c *choice[T]) Set(text string) error {
	word := strings.ToLower(text)
	if _, ok := c.options[word]; !ok {
		return errors.New("expected one of " + strings.Join(c.words(), ", "))
	}
	c.word = word
	return nil
}
