package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

// checkPassword also refuses spaces at the ends, which nobody can see in a file.
func checkPassword(password string) error {
	if err := access.CheckPassword(password); err != nil {
		return err
	}
	if strings.TrimSpace(password) != password {
		return errors.New("the password starts or ends with a space")
	}
	return nil
}

// readPassword takes one line, however an editor has saved it.
func readPassword(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 2*access.MaxPasswordBytes))
	if err != nil {
		return "", err
	}
	password := strings.Trim(string(text), "\r\n")
	return password, checkPassword(password)
}

// readPasswordFile leaves the path out of its errors, in case it is the password.
func readPasswordFile(flag, path string) (password string, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		password, err = readPassword(f)
	}
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = fmt.Errorf("cannot read that file: %w", failure.Err)
	}
	if err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	return password, nil
}

// newPassword gives cmd the flag --password-file, and returns a function that gets
// the password from there, from a prompt, or from standard input.
func newPassword(cmd *cobra.Command) func() (string, error) {
	const flag = "password-file"
	path := cmd.Flags().String(flag, "", "`FILE` that holds the new password (default: a prompt, or standard input)")
	return func() (string, error) {
		switch in := cmd.InOrStdin(); {
		case cmd.Flags().Changed(flag):
			return readPasswordFile(flag, *path)
		case !isTerminal(in):
			return readPassword(in)
		}
		password, err := prompt(cmd, "New password: ")
		if err == nil {
			err = checkPassword(password)
		}
		if err != nil {
			return "", err
		}
		again, err := prompt(cmd, "Once more: ")
		if err == nil && again != password {
			err = errors.New("the two passwords differ")
		}
		return password, err
	}
}

// prompt reads a line from the terminal without showing it.
func prompt(cmd *cobra.Command, question string) (string, error) {
	fd := int(cmd.InOrStdin().(*os.File).Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(cmd.ErrOrStderr(), question)
	defer fmt.Fprintln(cmd.ErrOrStderr())
	var line []byte
	typed := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		typed <- err
	}()
	select {
	case err := <-typed:
		return string(line), err
	case <-cmd.Context().Done():
		return "", errors.Join(errInterrupted, term.Restore(fd, before))
	}
}
