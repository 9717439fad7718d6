package cli

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// confirm prints a warning, and fails unless the user answers yes. cmd must have the flag --yes.
func confirm(cmd *cobra.Command, warning string) error {
	ctx, in, prompt := cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr()
	fmt.Fprintf(prompt, "%s Type yes to go on: ", warning)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // the end of input counts as no
		answer <- strings.TrimSpace(line)
	}()
	select {
	case <-ctx.Done():
		return errInterrupted
	case line := <-answer:
		if !isTerminal(in) {
			fmt.Fprintln(prompt)
		}
		if line != "yes" {
			return errors.New("nothing was changed: answer yes, or give --yes")
		}
		return nil
	}
}
