# The readers of models. Part of fuzz.mk.
MODEL_FUZZERS := safetensors model_file

.PHONY: $(MODEL_FUZZERS:%=run-%)
run: $(MODEL_FUZZERS:%=run-%)

$(MODEL_FUZZERS:%=run-%): run-%: $(OUT)/% $(OUT)/model_words
	@mkdir -p $(OUT)/corpus/$*
	$< $(RUN) -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -dict=$(OUT)/model_words \
	  $(OUT)/corpus/$* fuzz/model_seeds/$*

# The names of fields, tensors and types.
$(OUT)/model_words: $(wildcard src/model/*.cpp src/model/families/*.cpp) \
    src/formats/hf_folder.cpp src/formats/safetensors.cpp
	@mkdir -p $(@D)
	@grep -ho '"[A-Za-z0-9_.]\{2,\}"' $^ | sort -u >$@
