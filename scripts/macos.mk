# For `make check-macos`: compiles every source file for arm64 macOS, and links the driver.
# zig has Apple's C and libdispatch headers but no frameworks, so OpenBLAS lends its cblas.h.
# The modules need their libraries' headers, of which only ggml's may be here, after `make test-gpu`.
GGML := $(wildcard $(LLAMA_CPP)/include/ggml.h)
LEFT_OUT := src/train/distributed/mpi/% $(if $(GGML),,src/gpu/ggml/%)
SOURCES := $(filter-out $(LEFT_OUT),$(shell find src -name '*.cpp')) \
           tests/macos/open_driver.cpp $(wildcard examples/cpp/*.cpp)
OBJECTS := $(SOURCES:%.cpp=$(OUT)/%.o)
DRIVER := $(filter $(addprefix $(OUT)/,src/base/% src/mil/% src/target/% src/engine/ane/% \
            src/engine/engine.o tests/%),$(filter-out %/threads.o %/checksum.o %/json.o %/json_writer.o,$(OBJECTS)))

ZIG := $(MACOS_TOOLS)/bin/zig c++ -target aarch64-macos.14.0
# zig's shared cache would hand one checkout the precompiled header of another, paths and all.
export ZIG_LOCAL_CACHE_DIR := $(abspath $(OUT))/cache
FLAGS := -std=c++20 -O0 -g0 -fno-sanitize=all -Wall -Wextra -Wshadow -Werror \
         -Wno-missing-field-initializers -Wno-nullability-completeness -Isrc -Iinclude \
         -isystem $(MACOS_TOOLS)/include -isystem $(OUT)/include \
         -DPROPANE_VERSION='"0"' -DPROPANE_GEMM_BACKEND='"cblas"' \
         -DPROPANE_THREAD_BACKEND='"dispatch"'
# There are no Mach-O libraries to link with, so what is linked takes them from their headers.
plain_FLAGS := $(FLAGS)
linked_FLAGS := $(FLAGS) -DFMT_HEADER_ONLY -DXXH_INLINE_ALL
KIND = $(if $(filter $@,$(DRIVER)),linked,plain)

all: $(OBJECTS) $(OUT)/open_driver
	@echo "$(words $(OBJECTS)) files compile for arm64 macOS, and the driver links"

$(OUT)/open_driver: $(DRIVER) $(OUT)/libiconv.tbd
	@$(ZIG) -w $^ -o $@.tmp
	@# The magic number of 64-bit Mach-O, and the processor type of arm64.
	@test "$$(od -An -N8 -tx4 $@.tmp)" = " feedfacf 0100000c"
	@mv $@.tmp $@

# macOS has iconv in a library that zig lacks, so this stub names what it exports.
$(OUT)/libiconv.tbd:
	@mkdir -p $(@D)
	@printf '%s\n' '--- !tapi-tbd' 'tbd-version: 4' 'targets: [ arm64-macos ]' \
	  "install-name: '/usr/lib/libiconv.2.dylib'" 'exports:' '  - targets: [ arm64-macos ]' \
	  '    symbols: [ _iconv, _iconv_open, _iconv_close ]' '...' >$@

# Most of the time would go on fmt and the libc++ behind it. Only a file that includes fmt gets it
# precompiled, so a missing #include is still found.
$(OUT)/%.o: %.cpp $(OUT)/plain.pch $(OUT)/linked.pch
	@mkdir -p $(@D)
	@$(ZIG) $($(KIND)_FLAGS) $(HEADERS) -M -MP -MT $@ -MF $(@:.o=.d) $<
	@$(ZIG) $($(KIND)_FLAGS) $(HEADERS) -c $< -o $@ \
	  $$(grep -q fmt/format.h $(@:.o=.d) && echo -include-pch $(OUT)/$(KIND).pch)

$(OUT)/src/gpu/ggml/%.o: HEADERS := -idirafter $(dir $(GGML))

$(OUT)/plain.pch $(OUT)/linked.pch: $(OUT)/%.pch: $(MACOS_TOOLS)/installed scripts/macos.mk | $(OUT)/include
	@echo '#include <fmt/format.h>' >$(@:.pch=.h)
	@$(ZIG) $($*_FLAGS) -fpch-instantiate-templates -x c++-header -c $(@:.pch=.h) -o $@

$(OUT)/include:
	@mkdir -p $@
	@cp -L /usr/include/*-linux-gnu/cblas.h /usr/include/*-linux-gnu/openblas_config.h $@
	@cp /usr/include/csv.h $@ # conda-forge has no libcsv.
	@sed -i '/define OPENBLAS_OS_LINUX/d' $@/openblas_config.h

-include $(OBJECTS:.o=.d)
