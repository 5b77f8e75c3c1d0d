# The readers of models. Part of fuzz.mk.
MODEL_FUZZERS := safetensors model_file
MODEL_SOURCES := $(patsubst %,src/formats/%.cpp,ane_checkpoint elements flat_model hf_folder \
    llama2c llama2c_tokenizer model_file rope_order safetensors stored_weights) \
  $(patsubst %,src/model/%.cpp,config_fields config_json decoder rope_json weights) \
  $(patsubst %,src/graph/%.cpp,graph model ops) \
  $(patsubst %,src/base/%.cpp,atomic_file dtype edit_distance error json json_writer mapped_file \
    read_double release_pages shape text_input parallel/threads parallel/workers)

.PHONY: $(MODEL_FUZZERS:%=run-%)
run: $(MODEL_FUZZERS:%=run-%)

$(MODEL_FUZZERS:%=run-%): run-%: $(OUT)/% $(OUT)/model_words
	@mkdir -p $(OUT)/corpus/$*
	$< $(RUN) -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -dict=$(OUT)/model_words \
	  $(OUT)/corpus/$* fuzz/model_seeds/$*

# The names of fields, tensors and types.
$(OUT)/model_words: src/model/config_json.cpp src/model/rope_json.cpp src/formats/hf_folder.cpp \
    src/formats/safetensors.cpp
	@mkdir -p $(@D)
	@grep -ho '"[A-Za-z0-9_.]\{2,\}"' $^ | sort -u >$@

$(MODEL_FUZZERS:%=$(OUT)/%): $(OUT)/%: $(OUT)/fuzz/%.o $(MODEL_SOURCES:%.cpp=$(OUT)/%.o)
	@$(CLANG) $(FLAGS) $^ $(shell pkg-config --libs fmt) -o $@

-include $(MODEL_SOURCES:%.cpp=$(OUT)/%.d)
