package batch

// KeyedProducer is the top bit of a producer id's serial number, which the controller's count
// never reaches. It marks an id that the HTTP API has derived from an idempotency key.
const KeyedProducer = 1 << 39
