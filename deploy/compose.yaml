# Three brokers on one machine, for trying Raftwood out. They have no TLS and no
# logins, so their ports are published on loopback only. See docs/operating/install.md.
# Containers use the default listeners, and the host uses those named "host".
name: raftwood

x-broker: &broker
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {nofile: 65536}

x-settings: &settings
  RAFTWOOD_PEERS: 1=broker-1:7000,2=broker-2:7000,3=broker-3:7000
  RAFTWOOD_INSECURE: "true"

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 30s

services:
  broker-1:
    <<: *broker
    environment:
      <<: *settings
      RAFTWOOD_ID: "1"
      RAFTWOOD_LISTEN: broker-1:9092
      RAFTWOOD_LISTENER: host=broker-1:19092,advertise=127.0.0.1:9092
      RAFTWOOD_HTTP: broker-1:8080
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:8080:8080"]
    volumes: ["data-1:/var/lib/raftwood"]
    healthcheck:
      <<: *health
      test: [CMD, raftwood, topic, list, --brokers, "broker-1:9092"]

  broker-2:
    <<: *broker
    environment:
      <<: *settings
      RAFTWOOD_ID: "2"
      RAFTWOOD_LISTEN: broker-2:9093
      RAFTWOOD_LISTENER: host=broker-2:19092,advertise=127.0.0.1:9093
      RAFTWOOD_HTTP: broker-2:8080
    ports: ["127.0.0.1:9093:19092"]
    volumes: ["data-2:/var/lib/raftwood"]
    healthcheck:
      <<: *health
      test: [CMD, raftwood, topic, list, --brokers, "broker-2:9093"]

  broker-3:
    <<: *broker
    environment:
      <<: *settings
      RAFTWOOD_ID: "3"
      RAFTWOOD_LISTEN: broker-3:9094
      RAFTWOOD_LISTENER: host=broker-3:19092,advertise=127.0.0.1:9094
      RAFTWOOD_HTTP: broker-3:8080
    ports: ["127.0.0.1:9094:19092"]
    volumes: ["data-3:/var/lib/raftwood"]
    healthcheck:
      <<: *health
      test: [CMD, raftwood, topic, list, --brokers, "broker-3:9094"]

volumes:
  data-1:
  data-2:
  data-3:
