// Postgres stores each of its arguments as a row of the table "orders" and as a record of the topic
// "orders". Whatever crashes, an order ends up in both or in neither.
//
//	go run ./examples/postgres -database postgres://localhost/shop alice=1250 bob=400
//
// The database decides: an order counts once its row is committed together with the token of the
// prepared transaction. After a crash, run the program again, with or without orders.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/raftwood/raftwood/producer"
)

var (
	brokers  = flag.String("brokers", "127.0.0.1:9092", "HOST:PORT of one or more brokers, separated by commas")
	database = flag.String("database", "", "PostgreSQL connection string (default: the PG* environment variables)")
	id       = flag.String("id", "postgres-1", "transactional id; each instance needs its own, and keeps it across restarts")
	stepwise = flag.Bool("step", false, "wait for Enter after each step, so that you can kill something")
	keyboard = bufio.NewScanner(os.Stdin)
)

const (
	schema = `CREATE TABLE IF NOT EXISTS orders (customer text NOT NULL, cents bigint NOT NULL);
		CREATE TABLE IF NOT EXISTS tokens (id text PRIMARY KEY, token text NOT NULL)`
	// lockToken waits for any transaction that may yet store a token, even one of an earlier run.
	lockToken = `INSERT INTO tokens VALUES ($1, '') ON CONFLICT (id) DO UPDATE SET id = $1 RETURNING token`
)

func main() {
	flag.Parse()
	if err := run(context.Background(), flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, orders []string) (err error) {
	db, err := pgx.Connect(ctx, *database)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close(ctx)) }()
	if _, err := db.Exec(ctx, schema); err != nil {
		return err
	}
	// This comes before the token is read, so that no earlier run can prepare anything after that.
	p, err := producer.NewTransactional(ctx, producer.TransactionConfig{
		Config: producer.Config{Brokers: strings.Split(*brokers, ","), Topic: "orders"}, TransactionalID: *id, TwoPhase: true,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	step("fenced earlier runs")
	if err := followDatabase(ctx, db, p); err != nil {
		return err
	}
	for _, order := range orders {
		if err := place(ctx, db, p, order); err != nil {
			// A commit that failed may have happened all the same, so only the database can tell.
			return errors.Join(fmt.Errorf("order %s: %w", order, err), followDatabase(ctx, db, p))
		}
	}
	return nil
}

// followDatabase commits the transaction in doubt if the database has its token, and otherwise aborts it.
func followDatabase(ctx context.Context, db *pgx.Conn, p *producer.Transactional) error {
	var stored string
	if err := db.QueryRow(ctx, lockToken, *id).Scan(&stored); err != nil {
		return fmt.Errorf("a transaction may stay in doubt until the next run: %w", err)
	}
	step("read the last token")
	if err := p.Complete(ctx, stored); errors.Is(err, producer.ErrOverruled) {
		log.Printf("the table and the topic differ in the last order, and need repair: %v", err)
	} else if err != nil {
		return err
	}
	step("recovered")
	return nil
}

func place(ctx context.Context, db *pgx.Conn, p *producer.Transactional, order string) error {
	customer, cents, ok := strings.Cut(order, "=")
	if !ok {
		return errors.New("it is not CUSTOMER=CENTS")
	}
	var token string
	if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
		// Without this lock, a new run could abort the record, and we would still commit the row.
		if _, err := tx.Exec(ctx, lockToken, *id); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1, $2)`, customer, cents); err != nil {
			return err
		}
		step("inserted the row")
		if token, err = p.Prepare(ctx, func(records *producer.Transaction) error {
			defer step("sent the record")
			return records.Send(producer.Message{Key: []byte(customer), Value: []byte(cents)})
		}); err != nil {
			return err
		}
		step("prepared the record")
		if _, err := tx.Exec(ctx, `UPDATE tokens SET token = $2 WHERE id = $1`, *id, token); err != nil {
			return err
		}
		step("wrote the token")
		return nil
	}); err != nil {
		return err
	}
	step("committed the row")
	if err := p.Complete(ctx, token); err != nil {
		return err
	}
	step("committed the record")
	return nil
}

func step(done string) {
	fmt.Println(done)
	if *stepwise {
		keyboard.Scan()
	}
}
