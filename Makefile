# Each target installs what it needs. CMake does the building.
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
PEERS ?= $(HOME)/.cache/propane/peers
PROPANE := $(BUILD)/bin/propane
MACOS_TOOLS ?= $(HOME)/.cache/propane/macos
ARM_ROOT ?= $(HOME)/.cache/propane/arm64
LLAMA_CPP ?= $(HOME)/.cache/propane/llama
FUZZ_SECONDS ?= 60
PREFIX ?= /usr/local
export PEERS LLAMA_CPP MACOS_TOOLS ARM_ROOT

.PHONY: build configure demo test test-slow test-peers test-models test-all bench lint format clean
.PHONY: fuzz test-driver check-macos test-arm install package test-install test-python test-pip
.PHONY: test-sanitizers test-asan test-tsan test-gpu generated

build: configure
	cmake --build $(BUILD) -j $(JOBS) --target propane propane_shared

# The demo alone goes without MPI, which brings GCC to a Mac, and without the tests' libraries.
configure:
ifeq ($(MAKECMDGOALS),demo)
	@scripts/setup.sh build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DPROPANE_TESTS=OFF $(CMAKE_FLAGS)
else
	@scripts/setup.sh build mpi test
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DPROPANE_TESTS=ON $(CMAKE_FLAGS)
endif

install: build
	cmake --install $(BUILD) --prefix $(PREFIX)

package: build
	@scripts/setup.sh package
	rm -rf $(BUILD)/package
	cpack --config $(BUILD)/CPackConfig.cmake

demo: configure
	@echo "Building propane. The first time, that takes about ten minutes on two cores."
	@cmake --build $(BUILD) -j $(JOBS) --target propane >$(BUILD)/build.log || \
	  { cat $(BUILD)/build.log; exit 1; }
	@scripts/demo.sh $(PROPANE) $(BUILD)/demo

test: configure
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) --output-on-failure -LE slow

test-slow: configure
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) --output-on-failure -L slow

test-peers: build
	@scripts/setup.sh peers
	cmake --build $(BUILD) -j $(JOBS) --target copy_blobs run_templates run_tokenizer
	PROPANE=$(abspath $(PROPANE)) $(PEERS)/bin/python -m pytest -q tests/peers

# Downloads pretrained models from the Hugging Face hub.
test-models: build
	@scripts/setup.sh peers llama
	cmake --build $(BUILD) -j $(JOBS) --target run_tokenizer
	PROPANE=$(abspath $(PROPANE)) $(PEERS)/bin/python -m pytest -q tests/models

ifeq ($(shell uname),Linux)
test-install: package
	tests/install/run.sh $(BUILD) $(BUILD)/package/*.deb
else
test-install: build
	tests/install/run.sh $(BUILD)
endif

test-python: build
	@scripts/setup.sh python
	for way in wheel source git; do scripts/test_python.sh $$way $(BUILD) || exit; done

# Compiles everything again, as pip does for a user.
test-pip:
	@scripts/setup.sh build python
	scripts/test_python.sh git

test-driver: configure
	@scripts/setup.sh driver
	@cmake -S . -B $(BUILD) --log-level=WARNING -DPROPANE_STANDIN=ON
	cmake --build $(BUILD) -j $(JOBS) --target driver_test
	$(BUILD)/bin/driver_test --gtest_brief=1

# On Linux, ggml is llama.cpp's, and its Vulkan device is lavapipe, which it hides by default.
ifeq ($(shell uname),Linux)
GPU_DEVICES ?= CPU Vulkan0
test-gpu: GGML := $(LLAMA_CPP)
test-gpu: export GGML_VK_VISIBLE_DEVICES := 0
else
GPU_DEVICES ?= CPU MTL0
endif
test-gpu: configure
	@scripts/setup.sh peers ggml $(if $(filter Vulkan%,$(GPU_DEVICES)),lavapipe)
	@cmake -S . -B $(BUILD) --log-level=WARNING -DPROPANE_GPU=ON -DPROPANE_GGML=$(GGML)
	cmake --build $(BUILD) -j $(JOBS) --target propane gpu_test
	for device in $(GPU_DEVICES); do \
	  export PROPANE_GPU_DEVICE=$$device PROPANE=$(abspath $(PROPANE)); \
	  $(BUILD)/bin/gpu_test --gtest_brief=1 && $(PEERS)/bin/python -m pytest -q tests/gpu || exit; \
	done

check-macos:
	@scripts/setup.sh macos
	$(MAKE) -f scripts/macos.mk -j $(JOBS) --no-print-directory OUT=$(BUILD)/macos
	$(MACOS_TOOLS)/bin/actionlint .github/workflows/*.yml

test-arm:
	@scripts/setup.sh arm
	@cmake -S . -B $(BUILD)/arm -G Ninja --log-level=ERROR --no-warn-unused-cli \
	  --toolchain cmake/arm64-linux.cmake \
	  -DARM_ROOT=$(ARM_ROOT) -DPROPANE_GEMM_BACKEND=cblas
	cmake --build $(BUILD)/arm -j $(JOBS) --target base_test kernels_test
	ctest --test-dir $(BUILD)/arm --output-on-failure -R '^(base|kernels)$$'

test-sanitizers: test-asan test-tsan

test-asan:
	@scripts/setup.sh build mpi test
	@cmake -S . -B $(BUILD)/asan -G Ninja --log-level=WARNING -DPROPANE_SANITIZE=address,undefined
	cmake --build $(BUILD)/asan -j $(JOBS)
	ctest --test-dir $(BUILD)/asan --output-on-failure -LE slow

# TSan needs a fixed layout.
test-tsan:
	@scripts/setup.sh build mpi test
	@cmake -S . -B $(BUILD)/tsan -G Ninja --log-level=WARNING -DPROPANE_SANITIZE=thread
	cmake --build $(BUILD)/tsan -j $(JOBS) --target base_test kernels_test runtime_test text_test data_test cli_test
	setarch -R tests/threads.sh $(BUILD)/tsan/bin

fuzz:
	@scripts/setup.sh build fuzz
	$(MAKE) -f fuzz/fuzz.mk -j $(JOBS) --no-print-directory OUT=$(BUILD)/fuzz FUZZ_SECONDS=$(FUZZ_SECONDS)

test-all: test test-install test-python test-peers test-slow test-models test-pip test-gpu
ifeq ($(shell uname),Linux)
test-all: fuzz test-driver check-macos test-arm test-sanitizers
endif

lint: configure
	@scripts/setup.sh lint python
	scripts/lint.sh $(BUILD) $(JOBS)

generated: build
	python3 scripts/flag_reference.py $(PROPANE) >docs/flags.md
	python3 scripts/python_keywords.py $(PROPANE) >python/propane/_keywords.py

format:
	@scripts/setup.sh lint peers
	scripts/lint.sh --fix

clean:
	rm -rf $(BUILD)
