.PHONY: test demo lint image arm64 e2e soak bench

# Unit tests, then the real binary against a real control plane. FILTER narrows them by name.
test:
	scripts/test $(FILTER)

demo:
	@scripts/demo

lint:
	scripts/lint

# This machine's image, and an index for amd64 and arm64.
image:
	scripts/image

# The demo with the index's arm64 binary, under qemu-user.
arm64: image
	scripts/arm64

# The image and the chart on a real node. It needs root.
e2e:
	scripts/e2e $(FILTER)

soak:
	scripts/soak

bench:
	scripts/bench
