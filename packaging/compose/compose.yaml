# The supervisor in a container, with its jobs in containers beside it. docs/container.md says what goes in .env.
services:
  drover:
    image: ${DROVER_IMAGE:-drover}
    command: [start, --web-host=0.0.0.0, --stop-timeout=2h]
    stop_grace_period: 2h1m
    restart: unless-stopped
    user: ${FLEET_USER:?set it in .env, as UID:GID}
    group_add: ["${DOCKER_GROUP:?set it in .env, to the number of the socket's group}"]
    working_dir: ${FLEET:?set it in .env, to the absolute path of this folder}
    volumes:
      # The engine mounts workspaces and sessions by their paths on the host, so those must be the same in here.
      - ${FLEET}:${FLEET}
      - /var/run/docker.sock:/var/run/docker.sock
      - home:/home/drover
    ports: ["127.0.0.1:${DASHBOARD_PORT:-3232}:3232"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  home:
