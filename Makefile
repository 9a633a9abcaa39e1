.PHONY: test offline cluster matrix demo lint image index arm64 e2e soak bench

# FILTER narrows any of the tests by name. scripts/versions has the variables that pick releases.
test: offline cluster

# The unit tests, and the binary with no cluster.
offline:
	cargo test --locked -- $(FILTER)

# The binary against a real control plane.
cluster:
	scripts/test $(FILTER)

# The same on the oldest and newest supported Kubernetes and Helm.
matrix:
	scripts/matrix $(FILTER)

demo:
	@scripts/demo

lint:
	scripts/lint

# This machine's image.
image:
	scripts/image

# An index for amd64 and arm64. It needs a cross compiler.
index:
	scripts/image --index

# The demo with the index's arm64 binary, under qemu-user.
arm64: index
	scripts/arm64

# The image and the chart on a real node. It needs root.
e2e:
	scripts/e2e $(FILTER)

soak:
	scripts/soak

bench:
	scripts/bench
