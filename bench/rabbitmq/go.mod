module github.com/raftwood/raftwood/bench/rabbitmq

go 1.26.0

require (
	github.com/rabbitmq/amqp091-go v1.17.0
	github.com/raftwood/raftwood v0.0.0
	golang.org/x/sync v0.25.0
)

require (
	github.com/HdrHistogram/hdrhistogram-go v1.4.0 // indirect
	github.com/dustin/go-humanize v1.1.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/text v0.45.0 // indirect
)

replace github.com/raftwood/raftwood => ../..
