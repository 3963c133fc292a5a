# The tools of .ci/run and the virtual machine of ci/rxe. Untried: see docs/testing.md.
FROM rust:1.95-bookworm

COPY . /opt/ci
RUN /opt/ci/install-tools && rm -rf /var/lib/apt/lists/*

WORKDIR /ringbell
CMD [".ci/run"]
