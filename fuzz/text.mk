# The fuzzers of src/text and src/data, for fuzz.mk.
.PHONY: run-text
run: run-text

run-text: $(OUT)/tokenizer $(OUT)/token_file $(OUT)/tokenizer_words
	@mkdir -p $(OUT)/corpus/tokenizer $(OUT)/corpus/token_file
	@for seed in fuzz/tokenizers/*; do \
	  { cat $$seed; printf '\0aaa ab,b <e> a-b 11\nb a\314\201 b, a'; } \
	    >$(OUT)/corpus/tokenizer/$${seed##*/}; done
	@# llm.c's header, and two ids.
	@{ printf '\210\330\64\1\1\0\0\0\2'; head -c 1019 /dev/zero; } >$(OUT)/corpus/token_file/seed
	$(OUT)/tokenizer $(RUN) -max_total_time=$(FUZZ_SECONDS) -max_len=1536 \
	  -dict=$(OUT)/tokenizer_words $(OUT)/corpus/tokenizer
	$(OUT)/token_file $(RUN) -max_total_time=$$(($(FUZZ_SECONDS) / 10 + 1)) -max_len=1200 \
	  $(OUT)/corpus/token_file

# The names of the fields and of their values.
$(OUT)/tokenizer_words: src/text/bpe/spec.cpp
	@mkdir -p $(@D)
	@grep -ho '"[A-Za-z_]\{1,\}"' $^ | sort -u >$@
