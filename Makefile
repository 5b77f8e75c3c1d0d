# Each target installs what it needs. CMake does the building.
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
PEERS ?= $(HOME)/.cache/propane/peers
PROPANE := $(BUILD)/bin/propane
export PEERS

.PHONY: build configure demo test test-slow test-peers test-all bench lint format clean

build: configure
	cmake --build $(BUILD) -j $(JOBS) --target propane

configure:
	@scripts/setup.sh build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)

demo: build
	@scripts/demo.sh $(PROPANE) $(BUILD)/demo

test: configure
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) --output-on-failure -LE slow

test-slow: configure
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) --output-on-failure -L slow

test-peers: build
	@scripts/setup.sh peers
	PROPANE=$(abspath $(PROPANE)) $(PEERS)/bin/python -m pytest -q tests/peers

test-all: test test-peers test-slow

lint: configure
	@scripts/setup.sh lint peers
	scripts/lint.sh $(BUILD) $(JOBS)

format:
	@scripts/setup.sh lint peers
	scripts/lint.sh --fix

clean:
	rm -rf $(BUILD)
