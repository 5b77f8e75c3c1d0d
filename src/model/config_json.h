// `config.json`, as transformers 4 and 5 spell it.
#pragma once

#include "base/dtype.h"
#include "model/config.h"

namespace propane::model {

// Throws an Error that names `source` and the field, for a value that makes no sense or that asks
// for mathematics which propane does not have.
Config parse_config(std::string_view text, const std::string& source);

// Parses the config of a new model, which has no weights to reveal a misspelt size. With
// `refuses_strays`, a field that was meant to shape it and would not is refused too. Special tokens
// that the file leaves out stay unset, since transformers' defaults belong to other tokenizers.
Config parse_new_config(std::string_view text, const std::string& source,
                        bool refuses_strays = true);

// Prints a form that both versions read. `dtype` is that of the weights beside it.
std::string print_config(const Config& config, DType dtype = DType::kF32);

// Lists the changes that bear on what a model computes, each as "hidden_size was 64 and is now 96".
// Special tokens and other_fields do not.
std::vector<std::string> config_differences(const Config& before, const Config& now);

// Names the fields under which transformers would train the model with dropout.
std::vector<std::string> dropout_fields(const Config& config);

// Returns the fields that decide what the model computes, as text.
std::map<std::string, std::string> shaping_fields(const Config& config);

}  // namespace propane::model
