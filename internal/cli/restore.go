package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/backup"
	"github.com/raftwood/raftwood/internal/backup/chunks"
)

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore BACKUP",
		Short: "Restore a backup into a running cluster: all of it, or single topics",
		Long: `Restore a backup into a running cluster of any size, with the same offsets. BACKUP
is an id from "raftwood backup list", or "latest". No topic is ever overwritten.

Without --topic, everything is restored, as a rule into a new cluster.
Clients cannot use a topic until the restore has finished. If the command is
stopped, run it again with the backup's id to go on, or delete its topics.`,
		Example: "  raftwood restore latest --object-store /mnt/backups\n" +
			"  raftwood restore 20270104-020000-5d41a0 --object-store /mnt/backups --topic orders=orders-monday",
	}
	r := newRemote(cmd)
	f := addStoreFlags(cmd.Flags(), backupStorePurpose)
	cluster := clusterFlag(cmd)
	var opts backup.RestoreOptions
	topics := cmd.Flags().StringArrayP("topic", "t", nil, "restore only this topic, as `NAME` or NAME=NEW-NAME; may be repeated")
	cmd.Flags().IntVarP(&opts.Replicas, "replicas", "r", 0, "keep `N` replicas of each partition (default: as before, or the number of brokers if lower)")
	settings := cmd.Flags().StringArrayP("config", "c", nil, "a setting for every restored topic, as `NAME=VALUE`; may be repeated")
	cmd.Flags().BoolVar(&opts.WithoutAccess, "without-access", false, "leave out users, ACLs and quotas")
	work := workFlags(cmd, "partitions")
	show := listing(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		store, err := f.open()
		if err = errors.Join(err, notZero(cmd, "replicas"), notEmpty(cmd.Flags(), "cluster")); err != nil {
			return err
		}
		if opts.Topics, err = parseRenames(*topics); err != nil {
			return err
		}
		if opts.Settings, err = parseSettings("--config", *settings); err != nil {
			return err
		}
		opts.Cluster, opts.ID = *cluster, args[0]
		var result backup.Restored
		err = work.run(func(w backup.Work) error {
			return r.doLong(cmd.Context(), func(ctx context.Context, cl *kgo.Client) (err error) {
				opts.Work = w
				result, err = backup.Restore(ctx, cl, store, opts)
				return err
			})
		})
		switch {
		case result.Begun && errors.Is(err, chunks.ErrDamaged):
			return fmt.Errorf("%w; the restore is unfinished: delete its topics, and see what is intact with 'raftwood backup verify'", err)
		case result.Begun && err != nil:
			return fmt.Errorf("%w; the restore is unfinished: run it again with backup %s to go on, or delete its topics", err, result.Backup.ID)
		case err != nil:
			return err
		}
		return show(result, func(t table) { drawRestored(t, result) })
	}
	return cmd
}

// parseRenames returns new names by old ones.
func parseRenames(pairs []string) (map[string]string, error) {
	names := map[string]string{}
	for _, pair := range pairs {
		from, to, renamed := strings.Cut(pair, "=")
		if !renamed {
			to = from
		}
		if from == "" || to == "" {
			return nil, fmt.Errorf("--topic: %q is not NAME or NAME=NEW-NAME", pair)
		}
		if _, twice := names[from]; twice {
			return nil, fmt.Errorf("--topic gives %q twice", from)
		}
		names[from] = to
	}
	return names, nil
}

func drawRestored(t table, r backup.Restored) {
	restored := []string{plural(len(r.Topics), "topic")}
	add := func(n int, noun string) {
		if n > 0 {
			restored = append(restored, plural(n, noun))
		}
	}
	add(r.Groups, "group")
	add(r.Queues, "queue")
	add(r.Users, "user")
	add(r.ACLs, "ACL")
	add(r.Quotas, "quota")
	t.row(fmt.Sprintf("Restored %s from backup %s of %s", english.WordSeries(restored, "and"), r.Backup.ID, r.Backup.Started.Format(time.RFC3339)))
	drawNotes(t, r.Notes)
	if len(r.Topics) > 0 {
		t.row()
		t.row("TOPIC", "FROM", "PARTITIONS", "RECORDS")
	}
	for _, topic := range r.Topics {
		t.row(topic.Name, topic.From, topic.Partitions, byteSize(topic.Bytes))
	}
}
