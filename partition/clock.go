package partition

import "time"

// Now returns the clock by which records age and come due. See replication.Host.Now.
func (p *Partition) Now() time.Time { return p.group.Now() }
