# The whole stack on one machine. Ports open on 127.0.0.1 only. See docs/deploy.md.
name: phased

services:
  phased:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    depends_on: [mosquitto]
    # The machine's own processes and cgroups, not the container's view of them.
    pid: host
    cgroup: host
    cap_drop: [ALL]
    cap_add: [PERFMON, SYS_ADMIN, SYS_PTRACE, IPC_LOCK]
    # Docker's default AppArmor profile hides other processes' /proc/PID/maps and exe, even from
    # SYS_PTRACE. Classification, code phases and profiles need them.
    security_opt: ["no-new-privileges:true", "apparmor=unconfined"]
    mem_limit: 768m
    environment:
      PHASED_LISTEN: 0.0.0.0:10910  # on this stack's own network; the port is not published
      PHASED_HOST: ${PHASED_HOST:-local}
      PHASED_MQTT: mqtt://mosquitto:1883
      PHASED_MQTT_USER: ${PHASED_HOST:-local}
      PHASED_MQTT_PASSWORD_FILE: /run/secrets/mqtt-password
    secrets: [mqtt-password]
    volumes: ["phased:/var/lib/phased"]

  mosquitto:
    image: eclipse-mosquitto:2.0
    restart: unless-stopped
    ports: ["127.0.0.1:1883:1883"]
    environment:
      LOGIN: ${PHASED_HOST:-local}:${MQTT_PASSWORD:?choose a password for the broker}
    volumes: ["./mosquitto:/phased:ro"]
    # Makes the password file, and listens on the container's address rather than on its loopback.
    command:
      - sh
      - -ec
      - |
        umask 077
        mkdir -p -m 755 /etc/mosquitto
        cd /etc/mosquitto
        rm -f phased.*
        printf '%s\n' "$$LOGIN" >phased.passwords
        mosquitto_passwd -U phased.passwords
        cp /phased/phased.acl .
        sed 's/^listener 1883 .*/listener 1883/' /phased/phased.conf >phased.conf
        chown mosquitto:mosquitto phased.*
        exec mosquitto -c phased.conf

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    configs:
      - source: targets
        target: /etc/prometheus/targets.yml

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the Grafana user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/phased.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/phased.json:/etc/grafana/dashboards/phased.json:ro
      - grafana:/var/lib/grafana

configs:
  targets:
    content: |
      - targets: ["phased:10910"]
        labels: {instance: "${PHASED_HOST:-local}"}

secrets:
  mqtt-password:
    environment: MQTT_PASSWORD

volumes:
  phased:
  prometheus:
  grafana:
