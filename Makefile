.PHONY: test demo lint image e2e soak bench

# Unit tests, then the real binary against a real control plane. FILTER narrows them by name.
test:
	scripts/test $(FILTER)

demo:
	@scripts/demo

lint:
	scripts/lint

image:
	scripts/image

# The image and the chart on a real node. It needs root.
e2e:
	scripts/e2e

soak:
	scripts/soak

bench:
	scripts/bench
