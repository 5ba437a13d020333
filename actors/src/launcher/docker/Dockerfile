# drover's default image. It holds no claude: each container is lent the host's, so the two never differ.
ARG BASE
FROM ${BASE}
USER root
# The last command lets git use a GITHUB_TOKEN from docker.env.
RUN set -e; \
    packages="ca-certificates curl gh git jq nodejs npm openssh-client procps python3 python3-venv ripgrep"; \
    if ! dpkg --status $packages >/dev/null 2>&1; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    git config --system credential.https://github.com.helper '!gh auth git-credential'
ENV LANG=C.UTF-8
USER 65532:65532
