# A whole cluster in three containers:
#   docker compose -f config/deploy/compose.yaml up --build
#
# Clients on this machine use 127.0.0.1:9876;127.0.0.1:9877;127.0.0.1:9878 as their name servers,
# or 8081 to 8083 for gRPC. The first node's console is at http://127.0.0.1:10914/. For clients
# on other machines or in containers, read docs/security.md, and set HOST_IP to this machine's
# IPv4 address.
#
# Checked by `docker-compose config`, and by starting nodes with its settings behind its port
# mappings. NOT RUN by a Docker engine.

x-node: &node
  build:
    context: ../..
    dockerfile: config/deploy/Dockerfile
  restart: unless-stopped
  # Longer than shutdownGraceMillis and the 20 s for closing the store.
  stop_grace_period: 70s
  read_only: true
  cap_drop: [ALL]
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:10914/readyz"]
    interval: 5s

x-settings: &settings
  KEELMQ_BROKER_NAME: broker-a
  KEELMQ_BROKER_IP1: ${HOST_IP:-127.0.0.1}
  KEELMQ_ENABLE_DLEGER_COMMIT_LOG: "true"
  KEELMQ_DLEGER_PEERS: mq-0-mq-0:40911;mq-1-mq-1:40911;mq-2-mq-2:40911
  KEELMQ_EMBEDDED_NAMESRV_PORT: "9876"
  KEELMQ_HTTP_PORT: "10914"
  KEELMQ_GRPC_PORT: "8081"

# Java clients may dial the VIP port, which they take to be two below the advertised one.
services:
  mq-0:
    <<: *node
    environment:
      <<: *settings
      KEELMQ_DLEGER_SELF_ID: mq-0
      KEELMQ_ADVERTISED_LISTEN_PORT: "10911"
      KEELMQ_ADVERTISED_GRPC_PORT: "8081"
    ports:
      - "${HOST_IP:-127.0.0.1}:8081:8081"
      - "${HOST_IP:-127.0.0.1}:9876:9876"
      - "${HOST_IP:-127.0.0.1}:10909:10909"
      - "${HOST_IP:-127.0.0.1}:10911:10911"
      - "${HOST_IP:-127.0.0.1}:10914:10914"
    volumes:
      - mq-0:/var/lib/keelmq

  mq-1:
    <<: *node
    environment:
      <<: *settings
      KEELMQ_DLEGER_SELF_ID: mq-1
      KEELMQ_ADVERTISED_LISTEN_PORT: "10921"
      KEELMQ_ADVERTISED_GRPC_PORT: "8082"
    ports:
      - "${HOST_IP:-127.0.0.1}:8082:8081"
      - "${HOST_IP:-127.0.0.1}:9877:9876"
      - "${HOST_IP:-127.0.0.1}:10919:10909"
      - "${HOST_IP:-127.0.0.1}:10921:10911"
      - "${HOST_IP:-127.0.0.1}:10924:10914"
    volumes:
      - mq-1:/var/lib/keelmq

  mq-2:
    <<: *node
    environment:
      <<: *settings
      KEELMQ_DLEGER_SELF_ID: mq-2
      KEELMQ_ADVERTISED_LISTEN_PORT: "10931"
      KEELMQ_ADVERTISED_GRPC_PORT: "8083"
    ports:
      - "${HOST_IP:-127.0.0.1}:8083:8081"
      - "${HOST_IP:-127.0.0.1}:9878:9876"
      - "${HOST_IP:-127.0.0.1}:10929:10909"
      - "${HOST_IP:-127.0.0.1}:10931:10911"
      - "${HOST_IP:-127.0.0.1}:10934:10914"
    volumes:
      - mq-2:/var/lib/keelmq

volumes:
  mq-0:
  mq-1:
  mq-2:
