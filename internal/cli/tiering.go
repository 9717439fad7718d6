package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/raftwood/raftwood/admin"
)

func lagText(u admin.TierUsage) string {
	return (time.Duration(u.LagMillis) * time.Millisecond).Round(time.Second).String()
}

func drawTiering(t table, r *admin.TieringReport) {
	if r == nil || r.Topics == 0 {
		return
	}
	t.row()
	t.row("TIERED TOPICS", "LOCAL", "IN STORE", "TO UPLOAD", "UPLOAD LAG")
	t.row(r.Topics, sizeText(&r.LocalBytes), sizeText(&r.TieredBytes), sizeText(&r.PendingBytes), lagText(r.TierUsage))
	if len(r.Problems) > 0 {
		t.row()
		t.row("BROKER", "STUCK PARTITIONS", "OBJECT STORE")
	}
	for _, p := range r.Problems {
		t.row(p.Broker, p.Partitions, p.Reason)
	}
}

// tieringAdvice returns a line for each thing about tiered storage that needs an operator.
func tieringAdvice(r *admin.TieringReport) (lines []string) {
	if r == nil {
		return nil
	}
	if len(r.Problems) > 0 {
		lines = append(lines, "Brokers cannot use the object store. What is not uploaded stays on the disks, and writes go on until those are full.")
	}
	if r.Inert > 0 {
		names := strings.Join(r.InertTopics, ", ")
		if rest := r.Inert - len(r.InertTopics); rest > 0 {
			names += fmt.Sprintf(" and %d more", rest)
		}
		lines = append(lines, fmt.Sprintf("These topics stored remote.storage.enable=true while it had no effect, and are not tiered: %s. "+
			"To tier one, check its local.retention.ms and local.retention.bytes, and run 'raftwood topic alter TOPIC --config remote.storage.enable=true'. "+
			"Setting false ends this notice.", printable(names)))
	}
	if r.Kept {
		lines = append(lines, "Objects from before this cluster was copied or restored are kept. If no other copy needs them, run 'raftwood cluster reclaim'.")
	}
	return lines
}

func drawTieredPartitions(t table, partitions []admin.PartitionReport) {
	if !slices.ContainsFunc(partitions, func(p admin.PartitionReport) bool { return p.Tiered != nil }) {
		return
	}
	t.row()
	t.row("PARTITION", "LOCAL START", "TIERED END", "LOCAL", "IN STORE", "TO UPLOAD", "UPLOAD LAG", "PROBLEM")
	for _, p := range partitions {
		if d := p.Tiered; d != nil {
			t.row(p.Partition, d.LocalStart, d.End, sizeText(&d.LocalBytes), sizeText(&d.TieredBytes), sizeText(&d.PendingBytes), lagText(d.TierUsage), d.Problem)
		}
	}
}
