package console

import (
	"context"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/admin"
)

// redriveTimeout lets one call send all of a queue's letters. Several calls
// would also send those of the records that died again meanwhile.
const redriveTimeout = 10 * time.Minute

func listLetters(ctx context.Context, c call) (any, error) {
	queue, err := c.groupName()
	if err != nil {
		return nil, err
	}
	return c.admin.DeadLetters(ctx, queue, admin.LettersQuery{After: c.param("after"), Count: pageRecords, Outstanding: c.param("all") == ""})
}

func redrive(ctx context.Context, c call) (any, error) {
	var which struct {
		Letter string
		All    bool
	}
	queue, err := c.groupWith(&which)
	if err != nil {
		return nil, err
	}
	if which.All == (which.Letter != "") {
		return nil, invalid("ask for either one letter or all")
	}
	report, err := c.admin.Redrive(ctx, queue, admin.RedriveOptions{Letter: which.Letter})
	if err != nil && report.Sent > 0 {
		err = fmt.Errorf("sent %d back, but not the rest: %w", report.Sent, err)
	}
	return report, err
}
