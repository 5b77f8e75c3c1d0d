# Builds and runs the fuzzers: `make fuzz`. What they learn and any failing input stay in $(OUT).
CLANG ?= $(if $(filter Darwin,$(shell uname)),$(shell brew --prefix llvm@19)/bin/clang++,clang++-19)
FLAGS := -std=c++20 -O1 -gline-tables-only -Isrc $(shell pkg-config --cflags fmt) \
  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS

SOURCES := $(wildcard src/mil/*.cpp src/target/*.cpp src/target/*/*.cpp) \
  src/base/error.cpp src/base/mapped_file.cpp src/base/read_double.cpp src/base/shape.cpp \
  src/base/release_pages.cpp src/base/text_input.cpp
OBJECTS := $(SOURCES:%.cpp=$(OUT)/%.o)
RUN := -timeout=5 -artifact_prefix=$(OUT)/ -verbosity=0 -print_funcs=0 -print_final_stats=1

.PHONY: run
.SECONDARY:

# The weight reader is a small fraction of the code, and gets a tenth of the time.
run: $(OUT)/mil_text $(OUT)/weight_file $(OUT)/words $(OUT)/seed/weight.bin
	@mkdir -p $(OUT)/corpus/mil_text $(OUT)/corpus/weight_file
	$(OUT)/mil_text $(RUN) -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -dict=$(OUT)/words \
	  $(OUT)/corpus/mil_text fuzz/seeds
	$(OUT)/weight_file $(RUN) -max_total_time=$$(($(FUZZ_SECONDS) / 10 + 1)) -max_len=320 \
	  $(OUT)/corpus/weight_file $(OUT)/seed

# A header, and a record of four fp16 bytes.
$(OUT)/seed/weight.bin:
	@mkdir -p $(@D)
	@{ printf '\1\0\0\0\2'; head -c 59 /dev/zero; \
	  printf '\357\276\255\336\1\0\0\0\4\0\0\0\0\0\0\0\200'; head -c 51 /dev/zero; } >$@

# The names of the ops, their arguments and the dtypes.
$(OUT)/words: src/mil/signatures.cpp src/mil/values.cpp
	@grep -ho '"[a-z0-9_ ]*"' $^ | tr -s '" ' '\n' | sort -u | sed '/^$$/d; s/.*/"&"/' >$@

$(OUT)/mil_text $(OUT)/weight_file: $(OUT)/%: $(OUT)/fuzz/%.o $(OBJECTS)
	@$(CLANG) $(FLAGS) $^ $(shell pkg-config --libs fmt) -o $@

CHECKPOINT_SOURCES := fuzz/checkpoint.cpp src/train/checkpoint.cpp src/base/checksum.cpp \
  src/formats/safetensors.cpp src/formats/elements.cpp src/model/config_json.cpp \
  src/model/config_fields.cpp src/model/rope_json.cpp src/base/edit_distance.cpp src/base/read_double.cpp \
  src/formats/stored_weights.cpp src/model/weights.cpp \
  src/base/parallel/threads.cpp src/base/parallel/workers.cpp \
  $(patsubst %,src/base/%.cpp,atomic_file buffer dtype error json json_writer text_input mapped_file release_pages shape)

.PHONY: run-checkpoint
run: run-checkpoint
run-checkpoint: $(OUT)/checkpoint
	@mkdir -p $(OUT)/corpus/checkpoint
	$< $(RUN) -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -len_control=0 $(OUT)/corpus/checkpoint

$(OUT)/checkpoint: $(CHECKPOINT_SOURCES:%.cpp=$(OUT)/%.o)
	@$(CLANG) $(FLAGS) $^ $(shell pkg-config --libs fmt libxxhash) -o $@

-include $(CHECKPOINT_SOURCES:%.cpp=$(OUT)/%.d)

include fuzz/models.mk

$(OUT)/%.o: %.cpp
	@mkdir -p $(@D)
	@echo "compiling $<"
	@$(CLANG) $(FLAGS) -MMD -c $< -o $@

-include $(OBJECTS:.o=.d) $(wildcard $(OUT)/fuzz/*.d)
include fuzz/text.mk
