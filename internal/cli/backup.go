package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/backup"
)

const backupStorePurpose = "that holds the backups"

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "backup", Aliases: []string{"backups"}, Short: "Back a running cluster up, and list, verify and prune backups"}
	f := addStoreFlags(cmd.PersistentFlags(), backupStorePurpose)
	return commandGroup(cmd, backupCreate(f), backupList(f), backupVerify(f), backupPrune(f))
}

func backupCreate(f *storeFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Back up records, settings, group offsets, delays, schedules, queues, users and ACLs",
		Long: `Back up a running cluster: records, settings, group offsets, delays, schedules,
queues, users, ACLs and quotas. The backup holds all that was acknowledged before
it began. Only what the store does not have yet is written.

If the command is stopped there is no new backup, and the next run reuses what
this one wrote. A backup holds password hashes, so keep the store private.`,
		Example: "  raftwood backup create --object-store /mnt/backups\n  raftwood backup create --object-store s3://backups/shop",
	}
	r := newRemote(cmd)
	work := workFlags(cmd, "partitions")
	withoutUsers := cmd.Flags().Bool("without-users", false, "leave out the users, and so their password hashes")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := f.open(); err != nil {
			return err
		}
		var made backup.Created
		err := work.run(func(w backup.Work) error {
			return r.doLong(cmd.Context(), func(ctx context.Context, cl *kgo.Client) error {
				store, err := f.create(ctx)
				if err == nil {
					made, err = backup.Create(ctx, cl, store, backup.CreateOptions{Work: w, WithoutUsers: *withoutUsers})
				}
				return err
			})
		})
		if errors.Is(err, errInterrupted) {
			return fmt.Errorf("%w; there is no new backup, and the next one reuses what was written", err)
		} else if err != nil {
			return err
		}
		return show(made, func(t table) {
			t.row(fmt.Sprintf("Created backup %s: %s, %s, %s of records; wrote %s", made.ID,
				plural(made.Topics, "topic"), plural(made.Partitions, "partition"), byteSize(made.Bytes), byteSize(made.Added)))
			drawNotes(t, made.Notes)
		})
	}
	return cmd
}

func backupList(f *storeFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the backups in a store, the oldest first"}
	cluster := clusterFlag(cmd)
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := f.open()
		if err != nil {
			return err
		}
		all, err := backup.List(cmd.Context(), store, *cluster)
		if err != nil {
			return backupError(cmd, err)
		}
		return show(all, func(t table) {
			t.row("ID", "CLUSTER", "STARTED", "TOOK", "TOPICS", "RECORDS", "ADDED")
			var notes []string
			for _, b := range all {
				if b.Problem != "" {
					t.row(b.ID, b.Cluster, "", "", "", "", "")
					notes = append(notes, fmt.Sprintf("backup %s cannot be read: %s", b.ID, b.Problem))
					continue
				}
				t.row(b.ID, b.Cluster, b.Started.Format(time.RFC3339), b.Finished.Sub(b.Started).Round(time.Second), b.Topics, byteSize(b.Bytes), byteSize(b.Added))
			}
			drawNotes(t, notes)
		})
	}
	return cmd
}

func backupVerify(f *storeFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [ID...]",
		Short: "Read backups in full, and check them",
		Long: `Read the backups named, or all, and check every checksum. An ID may be "latest".
Damage gives status 1. It is marked in the store, so that the next backup copies
those records from the cluster again.`,
		Args: cobra.ArbitraryArgs,
	}
	cluster := clusterFlag(cmd)
	work := workFlags(cmd, "chunks")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		store, err := f.open()
		if err != nil {
			return err
		}
		var result backup.Verified
		err = work.run(func(w backup.Work) (err error) {
			result, err = backup.Verify(cmd.Context(), store, backup.VerifyOptions{Work: w, Cluster: *cluster, IDs: ids})
			return err
		})
		if err != nil {
			return err
		}
		bad := slices.DeleteFunc(slices.Clone(result.Backups), func(v backup.Verdict) bool { return len(v.Damage) == 0 })
		if len(bad) > 0 {
			err = fmt.Errorf("%d of %s cannot be restored in full", len(bad), plural(len(result.Backups), "backup"))
		}
		return errors.Join(err, show(result, func(t table) {
			if len(bad) == 0 {
				t.row(fmt.Sprintf("Verified %s: %s, %s", plural(len(result.Backups), "backup"), plural(result.Chunks, "chunk"), byteSize(result.Bytes)))
			} else {
				t.row("BACKUP", "PART", "CHUNKS", "PROBLEM")
			}
			for _, v := range bad {
				for _, d := range v.Damage {
					t.row(v.ID, d.Part, d.Chunks, d.Why)
				}
			}
			drawNotes(t, result.Notes)
		}))
	}
	return cmd
}

func backupPrune(f *storeFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune [ID...]",
		Short: "Remove backups, and the data that no other backup needs",
		Long: `Remove the backups named, or those that no --keep flag keeps, and then the data
that no other backup needs. The --keep flags always keep a cluster's newest backup.
With neither, only data that no backup needs is removed, such as that of a create
that was stopped. It is safe to stop this command, or to run it beside any other.`,
		Example: "  raftwood backup prune --object-store /mnt/backups --keep-last 7 --keep-within 30d",
		Args:    cobra.ArbitraryArgs,
	}
	var opts backup.PruneOptions
	cluster := clusterFlag(cmd)
	cmd.Flags().BoolVar(&opts.AllClusters, "all-clusters", false, "apply the --keep flags to each cluster that has backups in the store")
	cmd.Flags().IntVar(&opts.KeepLast, "keep-last", 0, "keep the newest `N` backups")
	cmd.Flags().Var((*delayFlag)(&opts.KeepWithin), "keep-within", "keep the backups younger than this, such as 36h or 30d")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "say what would be removed, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("cluster", "all-clusters")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if cmd.Flags().Changed("keep-within") && opts.KeepWithin == 0 {
			return errors.New("--keep-within is 0; to keep only the newest backup, give --keep-last 1")
		}
		store, err := f.open()
		if err = errors.Join(err, notZero(cmd, "keep-last"), notEmpty(cmd.Flags(), "cluster")); err != nil {
			return err
		}
		opts.Cluster, opts.IDs = *cluster, ids
		result, err := backup.Prune(cmd.Context(), store, opts)
		if err = backupError(cmd, err); err != nil && len(result.Removed) == 0 && result.Chunks == 0 {
			return err
		}
		return errors.Join(err, show(result, func(t table) {
			removed, total := "Removed", "Kept %s, and freed %s in %s"
			if opts.DryRun {
				removed, total = "Would remove", "Would keep %s, and free %s in %s"
			}
			for _, b := range result.Removed {
				t.row(removed + " backup " + b.ID)
			}
			t.row(fmt.Sprintf(total, plural(len(result.Kept), "backup"), byteSize(result.Bytes), plural(result.Chunks, "chunk")))
			drawNotes(t, result.Notes)
		}))
	}
	return cmd
}

func clusterFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("cluster", "", "take only the backups of the cluster with this `ID`")
}

// backupError puts an error of package backup in the command line's words.
func backupError(cmd *cobra.Command, err error) error {
	switch {
	case err != nil && cmd.Context().Err() != nil:
		return errInterrupted
	case errors.Is(err, backup.ErrSeveralClusters):
		return fmt.Errorf("%w; choose one with --cluster", err)
	}
	return err
}

func drawNotes(t table, notes []string) {
	for _, note := range notes {
		t.row("Note: " + printable(note))
	}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
