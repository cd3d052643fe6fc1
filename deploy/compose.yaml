# Three nodes on one machine, for development:
#
#     docker compose -f deploy/compose.yaml up --wait
#     tolva cluster status
#
# They have no users, so their ports are published on loopback only.
name: tolva

x-settings: &settings
  TOLVA_JOIN: one:7690,two:7690,three:7690
  TOLVA_CLUSTER_KEY: /var/lib/tolva-key/key
  TOLVA_INSECURE: "yes"

x-node: &node
  image: tolva
  pull_policy: never
  restart: on-failure
  cap_drop: [ALL]
  read_only: true
  depends_on:
    init:
      condition: service_completed_successfully

services:
  # It runs only while there is no key, so a node that has lost its volume never starts a second cluster.
  init:
    image: tolva
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    entrypoint: [sh, -c, 'test -e "$$TOLVA_CLUSTER_KEY" || tolva cluster init']
    environment: *settings
    healthcheck:
      disable: true
    volumes:
      - one:/var/lib/tolva
      - key:/var/lib/tolva-key

  one:
    <<: *node
    hostname: one
    environment:
      <<: *settings
      TOLVA_PEER: one:7690
    ports:
      - 127.0.0.1:7680:7680
      - 127.0.0.1:7681:7681
    volumes:
      - one:/var/lib/tolva
      - key:/var/lib/tolva-key:ro

  two:
    <<: *node
    hostname: two
    environment:
      <<: *settings
      TOLVA_PEER: two:7690
    ports:
      - 127.0.0.1:7780:7680
      - 127.0.0.1:7781:7681
    volumes:
      - two:/var/lib/tolva
      - key:/var/lib/tolva-key:ro

  three:
    <<: *node
    hostname: three
    environment:
      <<: *settings
      TOLVA_PEER: three:7690
    ports:
      - 127.0.0.1:7880:7680
      - 127.0.0.1:7881:7681
    volumes:
      - three:/var/lib/tolva
      - key:/var/lib/tolva-key:ro

volumes:
  one:
  two:
  three:
  key:
