# For `make check-macos`: compiles every source file for arm64 macOS, and links the driver.
# zig has Apple's C and libdispatch headers but no frameworks, so OpenBLAS lends its cblas.h.
LINUX_ONLY := src/kernels/gemm/onednn.cpp src/base/parallel/openmp.cpp
SOURCES := $(filter-out $(LINUX_ONLY),$(shell find src -name '*.cpp')) tests/macos/open_driver.cpp
OBJECTS := $(SOURCES:%.cpp=$(OUT)/%.o)
DRIVER := $(filter $(addprefix $(OUT)/,src/base/% src/mil/% src/target/% src/engine/ane/% \
            src/engine/engine.o tests/%),$(filter-out %/threads.o %/json.o,$(OBJECTS)))

ZIG := $(MACOS_TOOLS)/bin/zig c++ -target aarch64-macos.14.0
FLAGS := -std=c++20 -O0 -g0 -fno-sanitize=all -Wall -Wextra -Wshadow -Werror \
         -Wno-missing-field-initializers -Wno-nullability-completeness -Isrc \
         -isystem $(MACOS_TOOLS)/include -isystem $(OUT)/include \
         -DPROPANE_VERSION='"0"' -DPROPANE_GEMM_BACKEND='"cblas"' \
         -DPROPANE_THREAD_BACKEND='"dispatch"'
# There are no Mach-O libraries to link with.
$(DRIVER): FLAGS += -DFMT_HEADER_ONLY -DXXH_INLINE_ALL

all: $(OBJECTS) $(OUT)/open_driver
	@echo "$(words $(OBJECTS)) files compile for arm64 macOS, and the driver links"

$(OUT)/open_driver: $(DRIVER)
	@$(ZIG) -w $^ -o $@.tmp
	@# The magic number of 64-bit Mach-O, and the processor type of arm64.
	@test "$$(od -An -N8 -tx4 $@.tmp)" = " feedfacf 0100000c"
	@mv $@.tmp $@

$(OUT)/%.o: %.cpp $(MACOS_TOOLS)/installed | $(OUT)/include
	@mkdir -p $(@D)
	@$(ZIG) $(FLAGS) -MMD -MP -MT $@ -MF $(@:.o=.d) -c $< -o $@

$(OUT)/include:
	@mkdir -p $@
	@cp -L /usr/include/*-linux-gnu/cblas.h /usr/include/*-linux-gnu/openblas_config.h $@
	@sed -i '/define OPENBLAS_OS_LINUX/d' $@/openblas_config.h

-include $(OBJECTS:.o=.d)
