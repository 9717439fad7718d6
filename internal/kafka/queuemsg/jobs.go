package queuemsg

// The headers by which a producer tells queues about a job. Numbers are in decimal.
const (
	JobID     = "x-job-id"
	ExpiresAt = "x-expires-at" // Unix milliseconds
	TTL       = "x-ttl-ms"     // milliseconds from the record's timestamp
)

// JobHeaders is the topic setting that says whether those headers count.
const JobHeaders = "job.headers"
