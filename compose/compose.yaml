# A replicated pool on one machine. docs/operations.md has the steps; in short, with a certificate in ./tls:
#
#   docker compose run --rm --build deploy
#   docker compose up --detach
#   docker compose run --rm admin submit --wait -- hostname
name: jobtrail

x-bus: &bus
  image: nats:2.15.1-alpine
  working_dir: /bus
  # The monitoring port has no password. It is not published, but jobs can read its figures.
  command: [nats-server, --config, nats.conf, --http_port, "8222"]
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 2m

x-jobtrail: &jobtrail
  build: {context: .., dockerfile: compose/Dockerfile}
  init: true

x-service: &service
  <<: *jobtrail
  restart: unless-stopped
  environment: {JOBTRAIL_PROFILE: /run/secrets/profile, JOBTRAIL_ARCHIVE: /archive}
  depends_on:
    streams: {condition: service_completed_successfully}
  # Passes while a controller leads and a projector answers.
  healthcheck: &health
    test: [CMD, env, JOBTRAIL_PROFILE=/run/secrets/probe, jobtrail, status]
    interval: 10s
    start_period: 2m

x-controller: &controller
  <<: *service
  command: [serve, controller]
  secrets: [{source: controller, target: profile}, probe]

x-projector: &projector
  <<: *service
  command: [serve, projector]
  secrets: [{source: projector, target: profile}, probe]

x-worker: &worker
  <<: *service
  stop_grace_period: 1m # its jobs get TERM, then the policy's kill_grace

services:
  deploy:
    <<: *jobtrail
    profiles: [tools]
    command: >-
      deploy /pool --server bus1 --server bus2 --server bus3 --node worker[1-2]
      --tls-cert /tls/cert.pem --tls-key /tls/key.pem --tls-ca /tls/ca.pem
    volumes: ["./pool:/pool", "./tls:/tls:ro"]

  admin:
    <<: *jobtrail
    profiles: [tools]
    command: [status]
    working_dir: /jobs
    environment: {JOBTRAIL_HOME: /pool, JOBTRAIL_ARCHIVE: /archive}
    volumes: ["./pool:/pool", "jobs:/jobs", "archive:/archive"]

  bus1:
    <<: *bus
    volumes: ["./pool/servers/1:/bus:ro", "bus1:/bus/store"]

  bus2:
    <<: *bus
    volumes: ["./pool/servers/2:/bus:ro", "bus2:/bus/store"]

  bus3:
    <<: *bus
    volumes: ["./pool/servers/3:/bus:ro", "bus3:/bus/store"]

  streams:
    <<: *jobtrail
    command: [deploy, /pool, --create-streams]
    volumes: ["./pool:/pool:ro"]
    depends_on:
      bus1: {condition: service_healthy}
      bus2: {condition: service_healthy}
      bus3: {condition: service_healthy}

  controller1:
    <<: *controller
    volumes: ["controller1:/var/lib/jobtrail", "archive:/archive:ro"]

  controller2:
    <<: *controller
    volumes: ["controller2:/var/lib/jobtrail", "archive:/archive:ro"]

  projector1:
    <<: *projector
    volumes: ["projector1:/var/lib/jobtrail", "archive:/archive:ro"]

  projector2:
    <<: *projector
    volumes: ["projector2:/var/lib/jobtrail", "archive:/archive:ro"]

  notifier:
    <<: *service
    command: [notifier] # idle until the policy has [notifications]
    secrets: [{source: projector, target: profile}, probe]
    volumes: ["notifier:/var/lib/jobtrail", "archive:/archive:ro"]

  archiver:
    <<: *service
    command: [serve, archiver] # idle until the policy has archive_after, or a job is redacted
    secrets: [{source: archiver, target: profile}, probe]
    volumes: ["archive:/archive"]

  web:
    <<: *service
    command: [web, --host, 0.0.0.0]
    secrets: [{source: probe, target: profile}] # a login that can only read
    ports: ["127.0.0.1:8642:8642"]
    depends_on:
      projector1: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:8642/healthz')"]

  worker1:
    <<: *worker
    command: [worker, --name, worker1]
    secrets: [{source: worker1, target: profile}, probe]
    volumes: ["worker1:/var/lib/jobtrail", "jobs:/jobs"]
    healthcheck:
      <<: *health
      test: JOBTRAIL_PROFILE=/run/secrets/probe jobtrail node list worker1 --json | grep -qv '"state":"lost"'

  worker2:
    <<: *worker
    command: [worker, --name, worker2]
    secrets: [{source: worker2, target: profile}, probe]
    volumes: ["worker2:/var/lib/jobtrail", "jobs:/jobs"]
    healthcheck:
      <<: *health
      test: JOBTRAIL_PROFILE=/run/secrets/probe jobtrail node list worker2 --json | grep -qv '"state":"lost"'

secrets:
  controller: {file: ./pool/bus/controller.json}
  projector: {file: ./pool/bus/projector.json}
  archiver: {file: ./pool/bus/archiver.json}
  probe: {file: ./pool/bus/probe.json}
  worker1: {file: ./pool/enrolled/worker1.json}
  worker2: {file: ./pool/enrolled/worker2.json}

volumes:
  archive:
  bus1:
  bus2:
  bus3:
  controller1:
  controller2:
  projector1:
  projector2:
  notifier:
  worker1:
  worker2:
  jobs:
