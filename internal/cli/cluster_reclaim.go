package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func reclaimCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reclaim",
		Short: "Stop keeping tiered objects for other copies of the cluster",
		Long: `A cluster whose folders were copied or restored, or that was recovered, keeps all the
objects that it had stored until then, since another copy of it may need them. This
command says that none does. The cluster then removes those that it does not refer to.`,
		Example: "  raftwood cluster reclaim",
	}
	yes := cmd.Flags().Bool("yes", false, "act without asking")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !*yes {
			if err := confirm(cmd, "Any other copy of this cluster may lose its tiered records."); err != nil {
				return err
			}
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			err := a.Reclaim(ctx)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "Objects that this cluster does not refer to will be removed")
			}
			return err
		})
	}
	return cmd
}
