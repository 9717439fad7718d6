package metrics

// A family is one metric. Every one also has the label broker.
type family struct {
	name   string // after "raftwood_"
	kind   kind
	help   string
	labels []string
}

type kind string

const (
	counter   kind = "counter"
	gauge     kind = "gauge"
	histogram kind = "histogram"
)

// families is filled before the program starts, and never changed.
var families []*family

func define(name string, k kind, help string, labels ...string) *family {
	f := &family{name, k, help, labels}
	families = append(families, f)
	return f
}

var flowFamilies = [flowCounters]*family{
	recordsIn:  define("produced_records_total", counter, "Records that producers have written through this broker.", "topic"),
	bytesIn:    define("produced_bytes_total", counter, "Bytes of the batches that producers have written through this broker.", "topic"),
	recordsOut: define("fetched_records_total", counter, "Records sent to consumers and workers.", "topic"),
	bytesOut:   define("fetched_bytes_total", counter, "Bytes of the batches sent to consumers and workers.", "topic"),
}

var (
	requestCount    = define("requests_total", counter, "Requests served.", "api")
	requestErrors   = define("request_errors_total", counter, "Requests answered with an error, by the first one in the answer.", "api", "error")
	requestDuration = define("request_duration_seconds", histogram, "Time from reading a request to having its answer.", "api")
	commitDuration  = define("commit_duration_seconds", histogram, "Time from reading a produce request with acks=all to its commit.")
	connections     = define("connections", gauge, "Open connections on the client port.")
	throttled       = define("throttled_seconds_total", counter, "Time for which a quota has held connections back, or told them to pause.", "quota", "user", "client_id")

	buildInfo            = define("build_info", gauge, "1, labelled with the broker's version.", "version")
	featureLevel         = define("feature_level", gauge, "The cluster's feature level.")
	ready                = define("ready", gauge, "1 while the broker is ready for clients.")
	brokers              = define("brokers", gauge, "Brokers in the cluster.")
	liveBrokers          = define("live_brokers", gauge, "Brokers that this one can reach, itself included.")
	controllerLed        = define("controller_has_leader", gauge, "1 while this broker knows a leader of the controller.")
	elections            = define("elections_total", counter, "Times that this broker has become the leader of a partition or of the controller.")
	replicaCount         = define("replicas", gauge, "Replicas assigned to this broker.")
	leaderCount          = define("leaders", gauge, "Partitions that this broker leads.")
	outOfSync            = define("out_of_sync_replicas", gauge, "This broker's replicas that no leader lists as in sync.")
	underReplicated      = define("under_replicated_partitions", gauge, "Partitions led here that have a replica out of sync.")
	underMinInSync       = define("under_min_in_sync_partitions", gauge, "Partitions led here with too few replicas in sync for acks=all.")
	moving               = define("moving_partitions", gauge, "Partitions led here whose replicas are moving, or are about to.")
	offline              = define("offline_partitions", gauge, "Partitions of the whole cluster for which this broker knows no leader.")
	diverged             = define("diverged_offsets", gauge, "Offsets that a replica which was set aside here holds, and its partition does not.", "partition", "from", "to")
	syncDuration         = define("sync_duration_seconds", histogram, "Time to sync a file of a log or a checkpoint.")
	diskFree             = define("disk_free_bytes", gauge, "Room on the disk of the data folder.")
	diskFull             = define("disk_full", gauge, "1 while records are refused for lack of room.")
	logBytes             = define("log_bytes", gauge, "Size of the logs of this broker's replicas.", "topic")
	consumerLag          = define("consumer_lag_records", gauge, "Offsets between a group's commits and the ends of the partitions.", "group", "topic")
	consumerPartitionLag = define("consumer_partition_lag_records", gauge, "Offsets between a group's commit and the end of one partition.", "group", "topic", "partition")
	queueDepth           = define("queue_depth_records", gauge, "Offsets that a queue has not finished.", "group", "topic")
	queueInFlight        = define("queue_in_flight_records", gauge, "Records that workers hold.", "group", "topic")
	queueDead            = define("queue_dead_records", gauge, "Records that a queue has given up on.", "group", "topic")
	queueOutstanding     = define("queue_outstanding_letters", gauge, "Dead letters that have not been sent back.", "group", "topic")
	queueRedriven        = define("queue_redriven_letters", gauge, "Dead letters that have been sent back.", "group", "topic")
	queueLost            = define("queue_lost_records", gauge, "Offsets that were deleted before a queue had finished them.", "group", "topic")
	queueDuplicates      = define("queue_duplicate_records", gauge, "Records that a queue has skipped for their job id.", "group", "topic")
	queueHeld            = define("queue_retention_held_records", gauge, "Offsets past retention.ms that are kept for a queue.", "group", "topic")
	delayPending         = define("delay_pending_records", gauge, "Delayed records that await release, in staging partitions led here.", "topic")
	delayOverdue         = define("delay_overdue_records", gauge, "Pending records whose time has come.", "topic")
	delayLateness        = define("delay_lateness_seconds", histogram, "Time from a delayed record's due time to its append to its topic.")
	prepared             = define("prepared_transactions", gauge, "Open two-phase transactions that this broker coordinates.")
	preparedAge          = define("prepared_transaction_age_seconds", gauge, "Time since the oldest of those began, or 0.")
	omittedPartitionLags = define("omitted_partition_lags", gauge, "Lags of partitions left out of this scrape, as unknown or over the limit.")
	omittedBacklogs      = define("omitted_backlogs", gauge, "Lags and queue depths left out of this scrape, as unknown or over the limit.")
)

var (
	tieredBytes   = define("tiered_bytes", gauge, "Size of what the object store holds of the partitions led here.", "topic")
	tieredPending = define("tiered_pending_bytes", gauge, "Size of the records that await their upload, in partitions led here.", "topic")
	tieredLag     = define("tiered_upload_lag_seconds", gauge, "The longest that any of those has waited.")
	tieredStuck   = define("tiered_stuck_partitions", gauge, "Partitions led here whose uploads fail or may not begin, or whose readers miss an object.")
	storeUsable   = define("store_usable", gauge, "0 while a topic is tiered and this broker does not find the cluster's object store.")
	storeCalls    = define("store_operations_total", counter, "Objects uploaded and deleted, and ranges read.", "operation")
	storeBytes    = define("store_bytes_total", counter, "Bytes uploaded to, read from and deleted in the object store.", "operation")
	storeErrors   = define("store_errors_total", counter, "Uploads and reads that failed or timed out.", "operation")
	storeDamaged  = define("store_damaged_reads_total", counter, "Reads from the object store that failed their checksum.")
	cacheLookups  = define("tiered_cache_lookups_total", counter, "Lookups in the cache of what was read from the object store.", "result")
	cacheBytes    = define("tiered_cache_bytes", gauge, "Memory that this cache takes.")
)
