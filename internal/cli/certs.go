package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/base/certs"
)

const maxCertificateDays = 3650

func certsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs DIR",
		Short: "Make a cluster's TLS certificates",
		Long: `Make certificates for brokers and users in DIR, and a certificate authority that signs
them if DIR has none. Run it again to add more. It never replaces a file.

A broker's hosts are all the names and addresses by which clients and other
brokers reach it. Whoever has ca.key can act as any broker or user: keep it off
the brokers.`,
		Example: `  raftwood certs tls --broker 1=10.0.0.1 --broker 2=10.0.0.2 --broker 3=10.0.0.3 --user admin
  raftwood certs tls --broker 4=10.0.0.4,four.example.com`,
		ValidArgsFunction: completeFiles,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	brokers := flags.StringArray("broker", nil, "a broker and all its host names and addresses, as `ID=HOST,...`; may be repeated")
	users := flags.StringSlice("user", nil, "`NAME` of a user who gets a client certificate; may be repeated")
	days := flags.Int("days", 730, "make the certificates valid for `N` days")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case len(*brokers)+len(*users) == 0:
			return usageError(cmd, errors.New("give one or more of --broker and --user"))
		case *days < 1 || *days > maxCertificateDays:
			return fmt.Errorf("--days is %d, but must be from 1 to %d", *days, maxCertificateDays)
		}
		order := certs.Order{Users: *users, Validity: time.Duration(*days) * 24 * time.Hour}
		if order.Brokers, err = parseBrokerHosts(*brokers); err != nil {
			return err
		}
		files, err := certs.Issue(args[0], order)
		if err != nil {
			return err
		}
		t := newTable(cmd.OutOrStdout())
		t.row("FILE", "EXPIRES")
		for _, f := range files {
			expires := "-"
			if !f.Expires.IsZero() {
				expires = f.Expires.UTC().Format(time.DateOnly)
			}
			t.row(f.Path, expires)
		}
		return t.w.Flush()
	}
	return cmd
}

func parseBrokerHosts(entries []string) (map[int32][]string, error) {
	brokers := map[int32][]string{}
	for _, entry := range entries {
		idText, list, _ := strings.Cut(entry, "=")
		id, err := brokerID(strings.TrimSpace(idText))
		hosts := strings.Fields(strings.ReplaceAll(list, ",", " "))
		switch {
		case err != nil || len(hosts) == 0:
			return nil, fmt.Errorf("--broker: %q is not ID=HOST,HOST", entry)
		case strings.Contains(list, "="):
			return nil, fmt.Errorf("--broker: %q names several brokers; give each a --broker of its own", entry)
		case brokers[id] != nil:
			return nil, fmt.Errorf("--broker names broker %d twice", id)
		}
		brokers[id] = hosts
	}
	return brokers, nil
}
