package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// quotaFlags gives the flag of each kind of quota, and what it limits.
var quotaFlags = map[quota.Kind]struct{ name, what string }{
	quota.Produce: {"produce", "bytes written"},
	quota.Fetch:   {"consume", "bytes read"},
	quota.Request: {"requests", "CPU time of requests"},
}

func quotaCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "quota", Aliases: []string{"quotas"}, Short: "Limit what a user or a client id may write, read and ask of each broker"}
	r := newRemote(cmd)
	return commandGroup(cmd, quotaSet(r), quotaList(r), quotaDelete(r))
}

// entityFlags gives cmd the flags that say whom a quota is for, and returns a function that reads them.
func entityFlags(cmd *cobra.Command) func() (quota.Entity, error) {
	types := []string{quota.UserType, quota.ClientIDType}
	for _, flag := range types {
		noun := strings.ReplaceAll(flag, "-", " ")
		cmd.Flags().String(flag, "", "the `NAME` of a "+noun)
		cmd.Flags().Bool("default-"+flag, false, "the default for each "+noun)
	}
	return func() (quota.Entity, error) {
		var parts []quota.Part
		for _, flag := range types {
			byDefault, _ := cmd.Flags().GetBool("default-" + flag) // defined above
			switch named := cmd.Flags().Lookup(flag); {
			case named.Changed && byDefault:
				return quota.Entity{}, usageError(cmd, fmt.Errorf("give --%s or --default-%[1]s, not both", flag))
			case byDefault:
				parts = append(parts, quota.Part{Type: flag})
			case named.Changed:
				parts = append(parts, quota.Part{Type: flag, Name: new(strings.TrimSpace(named.Value.String()))})
			}
		}
		entity, err := quota.EntityOf(parts)
		if err != nil {
			err = usageError(cmd, err)
		}
		return entity, err
	}
}

// A rate is a flag's value that is a quota of one kind.
type rate struct {
	kind  quota.Kind
	value float64 // 0 while it is not set
}

var (
	byteRate   = regexp.MustCompile(`(?i)^([0-9]+(?:\.[0-9]+)? *(?:[kmgt]i?)?b?)(?:/s)?$`)
	percentage = regexp.MustCompile(`^([0-9]*\.?[0-9]+) *%?$`)
)

func (r *rate) Type() string { return "RATE" }

func (r *rate) Set(text string) error {
	text = strings.TrimSpace(text)
	if r.kind == quota.Request {
		m := percentage.FindStringSubmatch(text)
		if m == nil {
			return errors.New("expected a percentage of one core, such as 50 or 0.5%")
		}
		r.value, _ = strconv.ParseFloat(m[1], 64) // too large is infinite, which is refused
		return r.kind.CheckRate(r.value)
	}
	m := byteRate.FindStringSubmatch(text)
	if m == nil {
		return errors.New("expected bytes a second, such as 500000, 10MB or 1.5MiB")
	}
	bytes, err := humanize.ParseBytes(m[1])
	if r.value = float64(bytes); err != nil {
		return err
	}
	return r.kind.CheckRate(r.value)
}

// String is exact, and can be given to Set.
func (r *rate) String() string {
	number := func(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
	switch {
	case r.value == 0:
		return ""
	case r.kind == quota.Request:
		return number(r.value) + "%"
	}
	for _, unit := range []struct {
		name  string
		bytes float64
	}{{"GB", 1e9}, {"GiB", 1 << 30}, {"MB", 1e6}, {"MiB", 1 << 20}, {"kB", 1e3}, {"KiB", 1 << 10}} {
		if math.Mod(r.value, unit.bytes) == 0 {
			return number(r.value/unit.bytes) + unit.name + "/s"
		}
	}
	return number(r.value) + "B/s"
}

func quotaSet(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "set", Short: "Set quotas, and leave the others of that user or client id as they are",
		Example: "  raftwood quota set --user alice --produce 10MB --consume 20MB\n  raftwood quota set --default-user --requests 50%",
	}
	entity, given := entityFlags(cmd), map[quota.Kind]*rate{}
	for kind, flag := range quotaFlags {
		usage := "the most " + flag.what + " a second on each broker, a `SIZE` such as 10MB"
		if kind == quota.Request {
			usage = "the most " + flag.what + " on each broker, as a `PERCENT` of one core"
		}
		given[kind] = &rate{kind: kind}
		cmd.Flags().Var(given[kind], flag.name, usage)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		e, err := entity()
		if err != nil {
			return err
		}
		rates := admin.Rates{}
		for kind, rate := range given {
			if rate.value > 0 {
				rates[admin.QuotaKind(kind)] = rate.value
			}
		}
		if len(rates) == 0 {
			return usageError(cmd, errors.New("give --produce, --consume or --requests"))
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if err := a.SetQuotas(ctx, admin.QuotaEntity(e), rates); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Set %s for %s\n", ratesText(rates), e)
			return nil
		})
	}
	return cmd
}

func ratesText(rates admin.Rates) string {
	var words []string
	for _, kind := range quota.Kinds {
		if value := rates[admin.QuotaKind(kind)]; value > 0 {
			words = append(words, quotaFlags[kind].name+" "+(&rate{kind, value}).String())
		}
	}
	return strings.Join(words, ", ")
}

func quotaList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the quotas"}
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		all, err := a.Quotas(ctx)
		if err != nil {
			return err
		}
		return show(all, func(t table) {
			t.row("USER", "CLIENT-ID", "PRODUCE", "CONSUME", "REQUESTS")
			for _, q := range all {
				cells := []any{q.User, q.ClientID}
				for _, kind := range quota.Kinds {
					cells = append(cells, &rate{kind, q.Rates[admin.QuotaKind(kind)]})
				}
				t.row(cells...)
			}
		})
	})
	return cmd
}

func quotaDelete(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete", Aliases: []string{"rm"}, Short: "Delete the quotas of a user or a client id: all, or those named",
		Example: "  raftwood quota delete --user alice\n  raftwood quota delete --default-user --requests",
	}
	entity, named := entityFlags(cmd), map[quota.Kind]*bool{}
	for kind, flag := range quotaFlags {
		named[kind] = cmd.Flags().Bool(flag.name, false, "the quota on "+flag.what)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		e, err := entity()
		if err != nil {
			return err
		}
		var kinds []admin.QuotaKind
		some := false
		for kind, flag := range quotaFlags {
			if some = some || cmd.Flags().Changed(flag.name); *named[kind] {
				kinds = append(kinds, admin.QuotaKind(kind))
			}
		}
		if some && len(kinds) == 0 { // as with --produce=false, which must not delete all
			return fmt.Errorf("%s has no such quota", e)
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			old, err := a.DeleteQuotas(ctx, admin.QuotaEntity(e), kinds...)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s for %s\n", ratesText(old), e)
			return nil
		})
	}
	return cmd
}
