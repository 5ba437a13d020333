# The supervisor's image. Its context is a folder that holds drover's Debian package, as scripts/package leaves it:
#
#   docker build -f packaging/Dockerfile -t drover dist
ARG BASE=debian:12-slim

# Anthropic's wheel holds claude as one file. This one has 2.1.358.
FROM ${BASE} AS claude
ARG CLAUDE_WHEEL=claude-agent-sdk==0.2.205
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && pip download --no-deps --only-binary=:all: --dest /wheel "$CLAUDE_WHEEL" \
    && python3 -m zipfile --extract /wheel/*.whl /wheel \
    && install /wheel/claude_agent_sdk/_bundled/claude /claude

FROM ${BASE}
COPY drover_*.deb /packages/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends /packages/drover_*_"$(dpkg --print-architecture)".deb \
        curl git openssh-client procps tini \
    && rm -rf /packages /var/lib/apt/lists \
    && useradd --uid 1000 --create-home drover \
    # Any other user may be given instead.
    && chmod 1777 /home/drover
COPY --from=claude /claude /usr/local/bin/claude

USER 1000:1000
ENV HOME=/home/drover LANG=C.UTF-8 DISABLE_AUTOUPDATER=1
WORKDIR /fleet
EXPOSE 3232
HEALTHCHECK --start-period=1m CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:3232/healthz"]
# tini collects the processes that a killed tether leaves.
ENTRYPOINT ["tini", "--", "drover"]
CMD ["start", "--web-host=0.0.0.0"]
